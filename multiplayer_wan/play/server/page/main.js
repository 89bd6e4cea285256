// Which screen shows.

import { Grid } from "./grid.js";
import { showPlay } from "./hud.js";
import { Input } from "./input.js";
import { Line } from "./line.js";
import { explore } from "./map.js";
import { occupants, setUp, showRoom } from "./menus.js";
import { $, all, ranked, shortened, write } from "./parts.js";
import { playSound, setMuted } from "./sound.js";
import { isTouch, setUpTouch } from "./touch.js";

const TOAST_MS = 5000, METER_MS = 1000, STALLED_MS = 4000, MOST_LETTERS = 20;

let game, room, grid, toastTimer;
let knowsKeys = false, frames = 0, framedAt = 0, delays = [];
const line = new Line({ letter: hear, frame: showFrame, end: leave, restart: () => toast("The server has restarted, so this is a new room.") });
const send = (message) => room && line.send(message);
const input = new Input(send);

function hear(letter) {
  if (letter.type === "welcome") {
    if (game && game.game !== letter.game) return location.reload(); // a restarted server has another map
    [game, room] = [letter, null];
    setUp(game);
    input.bind(game);
    setUpTouch(input, game);
    grid = new Grid(game, send);
    return;
  }
  if (room && letter.prompt !== room.prompt) toast(`Prompt: ${letter.prompt}`);
  if (room && letter.host && !room.host) toast("You are the host now.");
  if (letter.phase !== room?.phase) framedAt = performance.now();
  room = letter;
  showRoom(game, room);
  if (room.phase === "playing") sessionStorage.between = "ranking";
  const isRanked = room.ranking?.some((player) => player.name === room.name);
  const between = !room.ranking ? "lobby" : sessionStorage.between ?? (isRanked ? "ranking" : "lobby");
  show(room.phase !== "playing" ? between : room.seat === null ? "spectate" : "play");
}

function leave(message, cause) {
  room = null;
  write($("#refusal"), message);
  $("#refusal").hidden = false;
  $("#notices").replaceChildren();
  $("#join").classList.toggle("primary", cause !== "full");
  $("#watch").classList.toggle("primary", cause === "full");
  show("entry");
}

function show(screen) {
  if (document.body.dataset.screen === screen) return;
  document.body.dataset.screen = screen;
  for (const section of all("section")) section.hidden = section.id !== screen;
  if (screen !== "play") document.exitPointerLock?.();
  if (screen === "entry") $("#name").focus();
  $("#scores").hidden = true;
  $("#help").hidden = screen !== "play" || knowsKeys;
  knowsKeys ||= screen === "play";
  openMenu(false);
}

async function showFrame(data) {
  framedAt = performance.now();
  let end = 4 + new DataView(data).getUint32(0);
  const facts = JSON.parse(new TextDecoder().decode(data.slice(4, end)));
  const pictures = new Map(await Promise.all(facts.pictures.map(async ([seat, size]) =>
    [seat, await createImageBitmap(new Blob([data.slice(end, (end += size))], { type: "image/jpeg" }))])));
  if (room?.phase === "playing") {
    const players = occupants(game, room);
    const standings = ranked(game, players.filter(Boolean).map((player) =>
      ({ ...player, ...Object.fromEntries(["health", ...game.columns].map((column) => [column, facts[column][player.seat]])) })));
    playSound(game, new Int16Array(data.slice(end)));
    explore(game, facts, pictures);
    if (room.seat === null) grid.show(players, standings, facts, pictures);
    else showPlay(game, room.seat, players, standings, facts, pictures);
    const left = facts.seconds_left;
    for (const clock of all(".clock")) write(clock, `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")}`);
    const delay = input.delay(facts.input);
    if (delay !== null) delays = [...delays.slice(-19), delay];
    frames += 1;
  }
  for (const picture of pictures.values()) picture.close();
}

function toast(text) {
  write($("#toast"), text);
  $("#toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), TOAST_MS);
}

function openMenu(isOpen) {
  $("#pause").hidden = !isOpen;
  if (isOpen) $("#help").hidden = true;
  $("#touch").hidden = isOpen || !isTouch;
  $("#aim").hidden = isOpen || isTouch || !game?.looks || Boolean(document.pointerLockElement);
  input.active = !isOpen && document.body.dataset.screen === "play";
  if (!input.active) input.release();
}

function takeMouse() {
  openMenu(false);
  document.activeElement.blur();
  $("#help").hidden = true;
  if (!isTouch && game.looks) $("#view").requestPointerLock()?.catch(() => {}); // refused just after Esc; the button to try again is still there
}

let rates = [];
setInterval(() => {
  rates = frames ? [...rates.slice(-3), frames] : [];
  frames = 0;
  const isStalled = room?.phase === "playing" && performance.now() - framedAt > STALLED_MS;
  write($("#trouble"), line.trouble || (isStalled ? "The server answers, but its model has stopped drawing. It is busy, or has hung." : ""));
  const mean = (values) => values.reduce((sum, value) => sum + value, 0) / (values.length || 1);
  const delay = delays.length && room?.seat !== null ? ` · ${Math.round(mean(delays))} ms` : "";
  for (const meter of all(".meters")) write(meter, `${Math.round(mean(rates) * 1000 / METER_MS)} fps${delay}`);
}, METER_MS);

$("#entry-form").addEventListener("submit", (event) => {
  event.preventDefault();
  localStorage.playerName = $("#name").value.trim();
  line.join(localStorage.playerName || "Player", event.submitter !== $("#watch"));
});
$("#name").addEventListener("input", ({ target }) => {
  if ([...target.value].length > MOST_LETTERS) target.value = shortened(target.value, MOST_LETTERS);
});
for (const field of all(".invite input")) field.addEventListener("click", () => field.select());
$("#menu").addEventListener("click", () => openMenu(true));
$("#standings").addEventListener("click", () => ($("#scores").hidden = !$("#scores").hidden));
for (const button of all("[data-send]")) button.addEventListener("click", () => send({ type: button.dataset.send }));
for (const form of all(".prompt")) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (/[^\s\p{C}]/u.test(form[0].value)) send({ type: "prompt", text: form[0].value });
  });
}
$("#back").addEventListener("click", () => {
  sessionStorage.between = "lobby";
  show("lobby");
});
$("#play").addEventListener("click", (event) => {
  if (!document.pointerLockElement && (event.target === $("#resume") || !event.target.closest("#pause, #touch"))) takeMouse();
});
$("#play").addEventListener("contextmenu", (event) => input.active && event.preventDefault());
document.addEventListener("pointerlockchange", () => openMenu(!document.pointerLockElement && document.body.dataset.screen === "play"));
addEventListener("keydown", (event) => {
  if (event.code === "Escape" && document.body.dataset.screen === "play") {
    if (document.pointerLockElement) document.exitPointerLock();
    else openMenu($("#pause").hidden);
  }
  if (event.code === "KeyM" && input.active && !event.repeat && !$("#mute-key").hidden) setMuted();
  if (event.code === "Tab" && input.active) {
    event.preventDefault();
    $("#scores").hidden = false;
  }
});
addEventListener("keyup", (event) => event.code === "Tab" && ($("#scores").hidden = true));
addEventListener("blur", () => ($("#scores").hidden = true));
$("#sensitivity").addEventListener("change", () => (localStorage.sensitivity = $("#sensitivity").value));

function takeHostKey() {
  if (!location.hash.startsWith("#host=")) return;
  sessionStorage.hostKey = location.hash.slice("#host=".length);
  history.replaceState(null, "", location.pathname); // what is left in the address bar is the join link
}
addEventListener("hashchange", () => { takeHostKey(); location.reload(); });
takeHostKey();
$("#name").value = localStorage.playerName ?? "";
$("#sensitivity").value = localStorage.sensitivity ?? $("#sensitivity").value;
document.body.classList.toggle("touch", isTouch);
if (!line.resume()) show("entry");
