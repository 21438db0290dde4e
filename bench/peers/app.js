// The demo's /, /echo and /ws, for Node.
const http = require("node:http");
const { WebSocketServer } = require("ws");

function answer(response, body) {
  const headers = { "Content-Type": "text/plain; charset=utf-8", "Content-Length": body.length };
  response.writeHead(200, headers).end(body);
}

const server = http.createServer((request, response) => {
  if (request.url !== "/echo") return answer(response, "Hello, World!");
  const pieces = [];
  request.on("data", (piece) => pieces.push(piece));
  request.on("end", () => answer(response, Buffer.concat(pieces)));
});

new WebSocketServer({ server, path: "/ws" }).on("connection", (socket) => {
  let count = 0;
  socket.on("error", console.error);
  socket.on("message", (text) => socket.send(`${++count} ${process.pid} ${text}`));
});

module.exports = server;
