// Asks for the API's token.

import { reload } from "../lib/address.js";
import { call, dropToken, keepToken } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field } from "../parts/controls.js";
import { checkHealth } from "../parts/frame.js";
import { heading } from "../parts/states.js";

const WRONG = "That is not this device's token.";

export function signInView() {
  const problem = h("p.bad", { role: "alert" });
  const input = h("input", { type: "password", required: true, autofocus: true });

  async function onsubmit(event) {
    event.preventDefault();
    const token = input.value.trim();
    try {
      if (/[^ -~]/.test(token)) throw new Error(WRONG); // no header could carry it
      keepToken(token);
      await call("GET", "health", { accept: 503 });
    } catch (error) {
      dropToken();
      problem.textContent = error.status === 401 ? WRONG : error.message;
      return input.select();
    }
    await checkHealth();
    reload();
  }

  const note = "Give the token from the device's --api-token-file or FEDPROMPT_API_TOKEN.";
  return h(
    "form.card.sign-in",
    { onsubmit },
    heading("Sign in", { note }),
    field("Token", input),
    problem,
    h("button.primary", "Sign in"),
  );
}
