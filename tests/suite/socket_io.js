// Twenty clients of socket.io, each with its default transports. Prints how many have been answered, and
// then a line for each that connects again.
const { io } = require("socket.io-client");

const sockets = Array.from({ length: 20 }, () => io(process.argv[2], { forceNew: true }));
const echo = async (socket) => {
  const answer = await socket.emitWithAck("echo", "hi");
  const engine = socket.io.engine;
  if (engine.transport.name !== "websocket") await new Promise((resolve) => engine.once("upgrade", resolve));
  return answer;
};

Promise.all(sockets.map(echo)).then((answers) => {
  console.log(`${answers.filter((answer) => answer === "hi").length} answered`);
  sockets.forEach((socket) => socket.on("connect", () => console.log("back")));
});
