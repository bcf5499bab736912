// Asks before acting. If the device refuses, the dialog stays open and says why.

import { h } from "../lib/dom.js";

export function ask({ title, content, verb, isDangerous = false, act }) {
  const problem = h("p.bad", { role: "alert" });
  const confirm = h("button", { class: isDangerous ? "danger" : "primary" }, verb);
  const close = () => dialog.close();
  const cancel = h("button", { type: "button", onclick: close, autofocus: isDangerous }, "Cancel");

  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await act(new FormData(event.target));
      close();
    } catch (error) {
      problem.textContent = error.message;
      confirm.disabled = false;
    }
  }

  const buttons = h("div.actions", cancel, confirm);
  const form = h("form", { onsubmit }, h("h2", { id: "asked" }, title), content, problem, buttons);
  const dialog = h("dialog", { "aria-labelledby": "asked", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
