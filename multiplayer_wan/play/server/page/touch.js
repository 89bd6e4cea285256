// Controls for a touch screen: the left thumb is a gamepad's left stick, the right one looks, and the game's other inputs are buttons.

import { $, make } from "./parts.js";

const STICK_PIXELS = 45, TOUCH_GAIN = 3; // to a full tilt; and how much further a finger turns the view than a mouse

export const isTouch = matchMedia("(pointer: coarse)").matches;

/** Calls `move(origin, last, now)` while a finger is on the element, and `lift` when it leaves. */
function track(element, move, lift) {
  let origin = null, last;
  element.onpointerdown = (event) => {
    element.setPointerCapture(event.pointerId);
    move((origin = last = event), last, event);
  };
  element.onpointermove = (event) => {
    if (event.pointerId !== origin?.pointerId) return;
    move(origin, last, event);
    last = event;
  };
  element.onlostpointercapture = () => { origin = null; lift?.(); };
}

export function setUpTouch(input, { controls, looks }) {
  if (!isTouch) return;
  const level = (pixels) => Math.max(-1, Math.min(pixels / STICK_PIXELS, 1));
  const tilt = (origin, _, now) => input.tilt("touch", { PadLeftX: level(now.clientX - origin.clientX), PadLeftY: level(origin.clientY - now.clientY) });
  track($("#stick"), tilt, () => input.tilt("touch", {}));
  track($("#look"), (_, last, now) => input.turn(TOUCH_GAIN * (now.clientX - last.clientX), TOUCH_GAIN * (now.clientY - last.clientY)));
  const dragged = looks ? /^Pad(Left|Right)[XY]/ : /^PadLeft[XY]/;
  const pressed = controls.filter(({ keys }) => !keys.some((key) => dragged.test(key)));
  $("#stick").classList.toggle("unused", !controls.some(({ keys }) => keys.includes("PadLeftX") || keys.includes("PadLeftY")));
  $("#pad").replaceChildren(...pressed.toReversed().map(({ label, keys }) => {
    const key = keys.find((one) => !/^Pad(Left|Right)[XY]/.test(one)) ?? keys[0]; // a stick is listed under both sides
    const button = make("button", key === "Mouse0" ? "fire" : "", label);
    track(button, () => input.set(key, true), () => input.set(key, false));
    return button;
  }));
}
