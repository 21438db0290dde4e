// Many clients of the fixture's relay, which talk without a pause and check all that they get.
// Arguments: the package ws, how many WebSockets, how many event streams, and their version of HTTP.
// Each line of input is the port at which all are to arrive next, or `end`. It prints each line once that is done.
import http from "node:http";
import http2 from "node:http2";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { ResumingSocket } from "../../../client/tine.mjs";

const [ws, sockets, streams, version] = process.argv.slice(2);
const Ws = createRequire(import.meta.url)(ws), clients = [];
let port, isTalking = true, published = 0;

function expect(got, wanted) {
  if (got === wanted) return;
  console.log(`got ${got}, and not ${wanted}`);
  process.exit(1);
}

function join() {
  const client = { port: null, sent: 0, taken: 0, heard: 0, opened: 0 };
  client.onText = (text) => {
    if (text.startsWith("opened")) return expect(++client.opened, 1);
    if (text.startsWith("heard")) return expect(text, `heard ${++client.heard} ${client.heard}`);
    expect(text.replace("!", ""), `took ${++client.taken} ${client.taken}`);
  };
  clients.push(client);
  return client;
}

function openSocket(mark) {
  const client = join();
  let asked;
  // As a balancer would.
  class WebSocket extends Ws {
    constructor(url) { super(url.replace("test", `127.0.0.1:${asked = port}`), { headers: { host: "test" } }); }
  }
  const socket = new ResumingSocket("ws://test/ws/relay", [], { WebSocket });
  socket.onmessage = ({ data }) => client.onText(data);
  socket.onopen = () => client.port = asked;
  socket.onreconnect = ({ resumed, dropped }) => {
    expect(`${resumed} ${dropped}`, "true 0");
    client.port = asked;
  };
  socket.onclose = ({ code }) => expect(code, "no close");
  // Some messages are always on their way, even while the connection is not there.
  client.talk = () => {
    if (client.sent - client.taken < 3) socket.send(`${mark}${++client.sent}`);
    if (mark) published = client.sent;
  };
}

const connections = {};
function openStream(client = join(), lastId = "") {
  const path = "/events/relay?tine-resume=new", headers = lastId ? { "last-event-id": lastId } : {}, asked = port;
  const read = (body) => {
    let rest = "";
    body.on("data", (chunk) => {
      const lines = (rest + chunk).split("\n");
      rest = lines.pop();
      client.port = asked;
      for (const line of lines) {
        if (line.startsWith("id: ")) lastId = line.slice(4);
        if (line.startsWith("data: ")) client.onText(line.slice(6));
      }
    }).on("end", () => openStream(client, lastId));
  };
  if (version === "1.1") return http.get({ host: "127.0.0.1", port, path, headers: { ...headers, host: "test" } }, read);
  const connection = connections[`${port} ${clients.indexOf(client) >> 5}`] ??= http2.connect(`http://127.0.0.1:${port}`);
  read(connection.request({ ...headers, ":path": path, ":authority": "test" }));
}

async function until(condition) {
  while (!clients.every(condition)) await sleep(10);
}

for await (const line of createInterface({ input: process.stdin })) {
  if (line === "end") {
    isTalking = false;
    await until((client) => client.taken === client.sent && client.heard === published);
  } else if (port) {
    port = line;
    console.log(`expecting ${line}`);
    await until((client) => client.port === port);
  } else {
    port = line;
    openSocket("!");
    for (let count = 1; count < sockets; count++) {
      openSocket("");
      if (count % 100 === 0) await until((client) => client.opened);
    }
    for (let count = 0; count < streams; count++) openStream();
    await until((client) => client.opened);
    (async () => {
      for (; isTalking; await sleep(20)) clients.forEach((client) => client.talk?.());
    })();
  }
  const before = clients.map(({ heard }) => heard);
  await until((client, number) => !isTalking || client.heard > before[number] + 3);
  console.log(`done ${line}`);
}
process.exit();
