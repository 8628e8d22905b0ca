/** The demo: it moves between picking a model, loading it and chatting. */

import { type LoadOptions, load, type Model, type Progress, type Source } from "ggml-host-web";
import { Chat } from "./chat.js";
import { clearError, element, showError, showScreen } from "./page.js";
import { setUpPicker } from "./picker.js";

const ownHeading = [element("title").textContent, element("subtitle").textContent] as const;
let loading: AbortController | undefined;
let model: Model | undefined;
let chat: Chat | undefined;

setUpPicker(open);
element("cancel").onclick = showPicker;
element("change").onclick = showPicker;
element("restart").onclick = startChat;

async function open(source: Source, options: LoadOptions): Promise<void> {
  release();
  loading = new AbortController();
  const { signal } = loading;
  showLoading();
  try {
    model = await load(source, { ...options, signal, onProgress: showProgress });
    if (!model.info.canGenerate) throw new Error(`${model.info.name} gives only embeddings, so it cannot chat.`);
    showModel(model);
    startChat();
  } catch (error) {
    if (signal.aborted) return;
    showPicker();
    showError(error);
  }
}

function release(): void {
  loading?.abort();
  chat?.close();
  model?.free();
  loading = chat = model = undefined;
  clearError();
  showHeading(...ownHeading);
}

function startChat(): void {
  clearError();
  chat?.close();
  chat = model && new Chat(model);
}

function showPicker(): void {
  release();
  showScreen("picker");
  element("choose").focus();
}

function showLoading(): void {
  showScreen("loading");
  element("phase").textContent = "Starting";
  element("amount").textContent = "";
  element("progress").removeAttribute("value");
  element("cancel").focus();
}

function showProgress({ phase, loaded, total, file, files }: Progress): void {
  const step =
    phase === "load" ? "Loading the model" : files > 1 ? `Downloading file ${file} of ${files}` : "Downloading";
  // A screen reader announces every write.
  if (element("phase").textContent !== step) element("phase").textContent = step;
  element("amount").textContent = total ? `${megabytes(loaded)} of ${megabytes(total)}` : megabytes(loaded);
  if (total) element<HTMLProgressElement>("progress").value = loaded / total;
  else element("progress").removeAttribute("value");
}

function showModel({ device, info }: Model): void {
  showHeading(info.name, `${info.description} · context of ${info.contextLength} tokens`);
  element("device-name").textContent = device.name;
  element("device-detail").textContent = device.reason ?? device.description;
  showScreen("chat");
}

function showHeading(title: string, subtitle: string): void {
  element("title").textContent = title;
  element("subtitle").textContent = subtitle;
}

function megabytes(bytes: number): string {
  return `${(bytes / 1e6).toFixed(1)} MB`;
}
