// Asks for an operator's name and password, or for the API's token.

import { reload } from "../lib/address.js";
import { dropToken, keepToken, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { field } from "../parts/controls.js";
import { checkUser } from "../parts/frame.js";
import { heading } from "../parts/states.js";

const WRONG_TOKEN = "That is not the right token.";

/** `ways` has "password", "token", or both. */
export function signInView({ ways }) {
  const problem = h("p.bad", { role: "alert" });
  const fields = h("div.region");
  const other = h("button.plain", { type: "button", onclick: swap, hidden: ways.length < 2 });
  let isByName = ways.includes("password");

  function show() {
    const secret = { type: "password", name: "secret", required: true };
    const name = { name: "name", required: true, autofocus: true, autocomplete: "username" };
    if (isByName) {
      const password = h("input", { ...secret, autocomplete: "current-password" });
      fill(fields, field("Name", h("input", name)), field("Password", password));
    } else {
      fill(fields, field("Token", h("input", { ...secret, autofocus: true })));
    }
    other.textContent = isByName ? "Use a token instead" : "Use a name instead";
  }

  function swap() {
    isByName = !isByName;
    fill(problem);
    show();
    fields.querySelector("input").focus();
  }

  async function onsubmit(event) {
    event.preventDefault();
    const { name, secret } = Object.fromEntries(new FormData(event.target));
    try {
      dropToken();
      keepToken(isByName ? await tokenFor(name, secret) : checkedToken(secret));
      await checkUser();
    } catch (error) {
      dropToken();
      problem.textContent = error.status === 401 && !isByName ? WRONG_TOKEN : error.message;
      return fields.querySelector("[name=secret]").select();
    }
    reload();
  }

  show();
  const top = heading("Sign in", { note: "Whoever set this up can give you access." });
  return h(
    "form.card.sign-in",
    { onsubmit },
    top,
    fields,
    problem,
    h("button.primary", "Sign in"),
    other,
  );
}

async function tokenFor(name, password) {
  return (await send("POST", "session", { name, password })).token;
}

function checkedToken(typed) {
  if (/[^ -~]/.test(typed.trim())) throw new Error(WRONG_TOKEN); // no header could carry it
  return typed.trim();
}
