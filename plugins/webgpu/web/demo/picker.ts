/** The first screen: the ways to name a model. */

import { clearCache, type LoadOptions, type Source } from "ggml-host-web";
import { element, showError } from "./page.js";

export function setUpPicker(open: (source: Source, options: LoadOptions) => void): void {
  const files = element<HTMLInputElement>("files");
  const url = element<HTMLInputElement>("url");
  const cache = element<HTMLInputElement>("cache");
  const software = element<HTMLInputElement>("software");
  const pick = (source: Source) => open(source, { cache: cache.checked, softwareAdapter: software.checked });

  // A link may fill in the form, but only the person starts a download.
  const query = new URLSearchParams(location.search);
  url.value = query.get("model") ?? "";
  software.checked = query.has("software");
  if (url.value) url.focus();

  element("download").onsubmit = (event) => {
    event.preventDefault();
    pick(url.value.trim());
  };
  element("choose").onclick = () => files.click();
  files.onchange = () => {
    const chosen = Array.from(files.files ?? []);
    // Otherwise choosing the same file again would not count as a change.
    files.value = "";
    if (chosen.length > 0) pick(chosen);
  };
  element("clear").onclick = () =>
    clearCache().then(() => element("cleared").replaceChildren("No models are stored now."), showError);
  acceptDrops(pick);
}

function acceptDrops(pick: (files: File[]) => void): void {
  const highlight = (on: boolean) => document.body.classList.toggle("dragging", on);
  document.ondragover = (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  };
  document.ondragleave = () => highlight(false);
  document.ondrop = (event) => {
    const dropped = Array.from(event.dataTransfer?.files ?? []);
    highlight(false);
    if (dropped.length === 0) return;
    event.preventDefault();
    pick(dropped);
  };
}
