// A player of the quiz at the URL in its argument, with the page's own client. It answers until its input ends, and then
// prints how many answers it has sent and had judged, and how often it came back to its session or to a fresh one.
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { ResumingSocket } from "../../client/tine.mjs";

const url = process.argv[2], counts = { sent: 0, judged: 0, resumed: 0, lost: 0 };
const login = await fetch(`${url}/login`, { method: "POST", body: "ada" });
const headers = { cookie: login.headers.get("set-cookie").split(";")[0] };

class WebSocket extends createRequire(import.meta.url)("/usr/share/nodejs/ws") {
  constructor(address) { super(address, { headers }); }
}
const socket = new ResumingSocket(`${url}/rooms/maths/ws`, [], { WebSocket });
socket.onmessage = ({ data }) => counts.judged += "verdict" in JSON.parse(data);
socket.onreconnect = ({ resumed }) => counts[resumed ? "resumed" : "lost"]++;
await new Promise((resolve) => socket.onopen = resolve);
console.log("ready");

for (process.stdin.resume(); !process.stdin.readableEnded; await sleep(100)) {
  socket.send("0");
  counts.sent++;
}
for (let waited = 0; counts.judged < counts.sent && waited < 60; waited++) await sleep(1000);
console.log(Object.values(counts).join(" "));
process.exit();
