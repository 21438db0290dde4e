export interface Options {
  /**
   * How much of what was sent is kept to be sent again; by default 1 MiB. While there is no connection, as much
   * again may wait, and then `send` throws a `QuotaExceededError`.
   */
  bufferSize?: number;
  /** The longest wait between two attempts, in milliseconds; by default 10,000. */
  maxDelay?: number;
  /** The class to connect with, where there is no global one: that of the package `ws`, for Node before 22. */
  WebSocket?: new (url: string, protocols: string | string[]) => unknown;
}

export interface ReconnectEvent extends Event {
  /** Whether the session goes on. If not, this is a fresh one, which gets only what had not been sent yet. */
  resumed: boolean;
  /** How many messages a resumed session lacks, because they were no longer in the buffer. */
  dropped: number;
}

export interface Events {
  /** Once, for the first connection. */
  open: Event;
  message: Event & { data: any };
  error: Event;
  /** The connection has ended, and another is being made. `send` goes on working. */
  disconnect: Event & { code: number };
  reconnect: ReconnectEvent;
  /** Once, after `close()`, or when the application has closed the session. */
  close: Event & { code: number; reason: string; wasClean: boolean };
}

type Handler<Type extends keyof Events> = (this: ResumingSocket, event: Events[Type]) => unknown;

/** Like `WebSocket`, but it comes back until it is closed, and resumes its session if the server has saved that. */
export class ResumingSocket extends EventTarget {
  static readonly CONNECTING: 0;
  static readonly OPEN: 1;
  static readonly CLOSING: 2;
  static readonly CLOSED: 3;

  constructor(url: string | URL, protocols?: string | string[], options?: Options);

  readonly url: string;
  /** It stays `OPEN` between two connections. */
  readonly readyState: 0 | 1 | 2 | 3;
  readonly protocol: string;
  readonly extensions: string;
  readonly bufferedAmount: number;
  binaryType: "blob" | "arraybuffer";

  onopen: Handler<"open"> | null;
  onmessage: Handler<"message"> | null;
  onerror: Handler<"error"> | null;
  ondisconnect: Handler<"disconnect"> | null;
  onreconnect: Handler<"reconnect"> | null;
  onclose: Handler<"close"> | null;

  send(data: string | ArrayBuffer | ArrayBufferView | Blob): void;
  close(code?: number, reason?: string): void;

  addEventListener<Type extends keyof Events>(type: Type, listener: Handler<Type>, options?: boolean | AddEventListenerOptions): void;
  addEventListener(...parameters: Parameters<EventTarget["addEventListener"]>): void;
}
