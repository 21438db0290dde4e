// A WebSocket that comes back to its session when the server's host stops. For browsers and Node; tine.d.mts has the docs.

const [CONNECTING, OPEN, CLOSING, CLOSED] = [0, 1, 2, 3];
// The close codes after which it comes back. Any other is the application's last word.
const PASSING = [1001, 1006, 1011, 1012, 1013, 1014];
// What a message counts for beside its data, so that empty ones are bounded too.
const OVERHEAD = 64;

export class ResumingSocket extends EventTarget {
  static CONNECTING = CONNECTING;
  static OPEN = OPEN;
  static CLOSING = CLOSING;
  static CLOSED = CLOSED;

  readyState = CONNECTING;
  onopen = null;
  onmessage = null;
  onerror = null;
  onclose = null;
  ondisconnect = null;
  onreconnect = null;

  #protocols;
  #options;
  #socket;
  #binaryType = "blob";
  #token = null;
  #isReady = false;
  #failures = 0;
  #timer;
  // The last of the #count messages that were sent on this connection, and those that wait for the next.
  #sent = [];
  #count = 0;
  #unsent = [];
  #size = 0;

  constructor(url, protocols = [], options = {}) {
    super();
    this.url = new URL(url, globalThis.location?.href).href.replace(/^http/, "ws");
    this.#protocols = protocols;
    this.#options = { bufferSize: 1 << 20, maxDelay: 10_000, WebSocket: globalThis.WebSocket, ...options };
    this.#connect();
  }

  get protocol() { return this.#socket.protocol; }
  get extensions() { return this.#socket.extensions; }
  get bufferedAmount() {
    return this.#unsent.reduce((sum, { size }) => sum + size - OVERHEAD, this.#isReady ? this.#socket.bufferedAmount : 0);
  }
  get binaryType() { return this.#binaryType; }
  set binaryType(type) { this.#socket.binaryType = this.#binaryType = type; }

  send(data) {
    if (this.readyState === CONNECTING) throw new DOMException("the socket is not open yet", "InvalidStateError");
    if (this.readyState !== OPEN) return;
    const message = copy(data), isUp = this.#isUp(), limit = this.#options.bufferSize;
    // Once the connection has ended, what was sent on it may be needed again.
    if (!isUp && this.#size + message.size > 2 * limit) {
      throw new DOMException("too much is waiting for the connection", "QuotaExceededError");
    }
    this.#size += message.size;
    this.#unsent.push(message);
    this.#flush();
  }

  close(code, reason) {
    if (this.readyState >= CLOSING) return;
    if (this.#socket.readyState < CLOSING) this.#socket.close(code, reason);
    this.readyState = CLOSING;
    if (this.#timer) {
      clearTimeout(this.#timer);
      queueMicrotask(() => this.#end({ code: 1006, reason: "", wasClean: false }));
    }
  }

  #isUp() {
    // A WebSocket that is closing would discard a message in silence.
    return this.#isReady && this.#socket.readyState === OPEN;
  }

  #flush() {
    if (!this.#isUp()) return;
    for (const message of this.#unsent.splice(0)) {
      this.#socket.send(message.data);
      this.#sent.push(message);
      this.#count++;
    }
    while (this.#size > this.#options.bufferSize && this.#sent.length > 1) this.#size -= this.#sent.shift().size;
  }

  #connect() {
    this.#timer = null;
    const url = new URL(this.url);
    url.search += `${url.search && "&"}tine-resume=${this.#token ?? "new"}`;
    const socket = this.#socket = new this.#options.WebSocket(url.href, this.#protocols);
    if (this.#binaryType !== "blob") socket.binaryType = this.#binaryType;
    socket.onopen = () => this.#token || this.#begin(null);
    socket.onerror = () => this.#emit("error");
    socket.onclose = (event) => this.#onClose(event);
    socket.onmessage = ({ data }) => {
      if (!this.#isReady) return this.#begin(/^resumed (\d+)$/.exec(data)?.[1]);
      this.#failures = 0;
      this.#emit("message", { data });
    };
  }

  // `taken` is how many messages the session took from the last connection, if it has resumed.
  #begin(taken) {
    if (this.readyState >= CLOSING) return;
    const resumed = taken != null, untaken = resumed ? this.#count - taken : 0;
    const again = this.#sent.slice(Math.max(0, this.#sent.length - untaken));
    this.#unsent = again.concat(this.#unsent);
    this.#size = this.#unsent.reduce((sum, { size }) => sum + size, 0);
    this.#sent = [];
    this.#count = 0;
    this.#token = null;
    this.#isReady = true;
    this.#flush();
    if (this.readyState === OPEN) return this.#emit("reconnect", { resumed, dropped: untaken - again.length });
    this.readyState = OPEN;
    this.#emit("open");
  }

  #onClose({ code, reason, wasClean }) {
    if (this.readyState === CLOSING || !PASSING.includes(code)) return this.#end({ code, reason, wasClean });
    const token = code === 1001 && /^resume=(.+)$/.exec(reason)?.[1], wasReady = this.#isReady;
    if (token) {
      this.#token = token;
      this.#failures = 0;
    }
    this.#isReady = false;
    const longest = Math.min(this.#options.maxDelay, 100 * 2 ** this.#failures++);
    this.#timer = setTimeout(() => this.#connect(), Math.random() * longest);
    if (wasReady) this.#emit("disconnect", { code });
  }

  #end(how) {
    this.readyState = CLOSED;
    this.#emit("close", how);
  }

  #emit(type, fields) {
    const event = Object.assign(new Event(type), fields), handler = this[`on${type}`];
    // As a listener, so that an error in it cannot interrupt this class.
    const listener = () => handler?.call(this, event);
    this.addEventListener(type, listener, { once: true });
    this.dispatchEvent(event);
  }
}

// The page may change its own buffer once `send` has returned.
function copy(data) {
  if (data instanceof Blob) return { data, size: data.size + OVERHEAD };
  if (data instanceof ArrayBuffer) data = new Uint8Array(data);
  data = ArrayBuffer.isView(data) ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice() : String(data);
  return { data, size: data.length + OVERHEAD };
}
