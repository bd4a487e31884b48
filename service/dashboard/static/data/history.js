// What the service holds, and the imports that brought it.

import { send } from "../lib/api.js";
import { badge, bullets, fold, h, named } from "../lib/dom.js";
import { count, day, moment, plural } from "../lib/format.js";
import { Action, button } from "../lib/forms.js";
import { refreshPage } from "../lib/view.js";
import { catalogueNote } from "./catalogue.js";
import { withLabels } from "./labels.js";
import { skippedRows } from "./reading.js";

const STATES = { stored: ["good", "Stored"], finishing: ["neutral", "Finishing"], incomplete: ["bad", "Not finished"], undoing: ["bad", "Being undone"], undone: ["neutral", "Undone"] };

export function holdings(totals, catalogue) {
  const { interactions, users, guests, items, available_items: available } = totals;
  const people = plural(users, "user") + (guests ? `, ${plural(guests, "guest")}` : "");
  return h("div.card", h("h2", "What the service holds"), h("p", `${plural(interactions, "interaction")}, ${people} and ${plural(items, "item")}, of which ${count(available)} can be listed.`), items > 0 && catalogueNote(catalogue));
}

export class History {
  // The import whose undo has been asked for, and the one that is being undone or has failed to be.
  #asked;
  #tried;

  constructor(redraw) {
    this.redraw = redraw;
    this.action = new Action(redraw);
  }

  card({ imports, running }) {
    return h(
      "div.card",
      h("h2", "History"),
      h("p.quiet", running && "A file is being read or stored now, or an import undone."),
      imports.length ? h("ul.imports", imports.map((past) => this.#entry(past, running))) : h("p.quiet", "Nothing has been imported lately."),
    );
  }

  #entry(past, running) {
    const { import_id: id, report, status } = past;
    const [first, ...more] = report.outcome.map(withLabels);
    const details = [...more, ...skippedRows(report)];
    return h(
      "li",
      h("div.spread", h("p", h("strong", named(report.file || "A file")), " ", badge(...STATES[status === "incomplete" && running ? "finishing" : status])), h("div", past.undo_until && this.#asked !== id && button("Undo", () => this.#ask(id), { "aria-label": `Undo: ${report.file} (${id})` }))),
      h("p.quiet", `${day(past.imported_at)} · ${report.rows == null ? report.kind : `${plural(report.rows, "row")} of ${report.kind}`} · `, h("code", id), past.undo_until && ` · can be undone until ${moment(past.undo_until)}`),
      h(status === "undone" ? "p.quiet" : "p", first),
      h("div", status === "incomplete" && !running && h("p.bad-text", "It was stopped before its logins and corrections were stored. Import the file again.")),
      h("div", past.undo_outcome.length > 0 ? bullets(past.undo_outcome) : details.length > 0 && fold("More", bullets(details))),
      h("div", this.#asked === id && this.#question(id)),
      h("div", this.#tried === id && this.action.status()),
    );
  }

  #question(id) {
    return h(
      "div.warning",
      h("p", "This removes what the import added, and restores what it overwrote. What later imports and requests gave stays."),
      h("div.buttons", button("Undo this import", () => this.#undo(id), { class: "primary" }), button("Keep it", () => this.#ask(null))),
    );
  }

  #ask(id) {
    this.#asked = id;
    this.redraw();
    document.querySelector(".imports .warning button:last-child")?.focus();
  }

  #undo(id) {
    if (this.action.busy) return;
    [this.#asked, this.#tried] = [null, id];
    this.action.run("Undoing…", async () => {
      await send("DELETE", `imports/${id}`).finally(refreshPage);
      return "Undone.";
    });
  }
}
