// The line to the server. It comes back by itself, and says why it is down.

const RETRY_MS = 1000, SILENT_MS = 4000, GIVE_UP_MS = 10000;
const UNREACHABLE = "The server cannot be reached.";
const EXPIRED = "This link has expired, because the server has restarted. Ask the host for the new one.";

export class Line {
  #socket = null;
  #heardAt = 0;
  #timer;
  #on;

  /** `on` has letter(letter), frame(data), restart() and end(message, cause). */
  constructor(on) {
    this.#on = on;
    this.trouble = "";
    setInterval(() => this.#listen(), RETRY_MS / 2);
  }

  /** Comes back after a reload, if this tab had joined. */
  resume() {
    if (sessionStorage.hello) this.#open(JSON.parse(sessionStorage.hello));
    return Boolean(sessionStorage.hello);
  }

  /** In one browser, the same name is the same player: it gets its place back from a tab that was closed. */
  join(name, plays) {
    this.#open({ name, plays, secret: localStorage[`secret:${name}`] ?? "" });
  }

  send(message) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }

  #open(hello) {
    this.#drop();
    const socket = (this.#socket = new WebSocket(new URL("socket", location.href.replace(/^http/, "ws"))));
    socket.binaryType = "arraybuffer";
    this.#heardAt = performance.now();
    socket.onopen = () => this.send({ type: "hello", ...hello, host_key: sessionStorage.hostKey ?? "" });
    let queue = Promise.resolve(); // pictures decode in the background, and must not overtake each other
    socket.onmessage = ({ data }) => {
      [this.#heardAt, this.trouble] = [performance.now(), ""];
      if (typeof data === "string") this.#hear(JSON.parse(data), hello);
      else queue = queue.then(() => this.#on.frame(data)).catch(reportError).then(() => socket === this.#socket && this.send({ type: "shown" }));
    };
    socket.onclose = () => this.#lose();
  }

  #hear(letter, hello) {
    if (letter.type === "refused") return this.#end(letter.message, letter.cause);
    if (letter.type === "welcome") {
      if (sessionStorage.hello && letter.secret !== hello.secret) this.#on.restart();
      localStorage[`secret:${hello.name}`] = hello.secret = letter.secret;
      if (sessionStorage.hello) sessionStorage.hello = JSON.stringify(hello);
    }
    if (letter.type === "room") sessionStorage.hello = JSON.stringify({ ...hello, plays: letter.seat !== null });
    if (letter.type !== "pulse") this.#on.letter(letter);
  }

  #listen() {
    const silence = this.#socket ? performance.now() - this.#heardAt : 0;
    if (silence > SILENT_MS) this.trouble = "The server is not answering. It has hung, or the network is down.";
    if (silence > GIVE_UP_MS) this.#lose();
  }

  /** A WebSocket does not tell why it failed, but a plain request does. */
  async #lose() {
    this.#drop();
    this.trouble ||= `${UNREACHABLE} Trying again…`;
    const answer = await fetch("icon.svg", { signal: AbortSignal.timeout(SILENT_MS) }).catch(() => null);
    if (this.#socket) return;
    if (answer?.status === 403) this.#end(EXPIRED);
    else if (sessionStorage.hello) this.#timer = setTimeout(() => this.resume(), RETRY_MS);
    else this.#end(UNREACHABLE);
  }

  #end(message, cause) {
    this.#drop();
    this.trouble = "";
    delete sessionStorage.hello;
    this.#on.end(message, cause);
  }

  #drop() {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
  }
}
