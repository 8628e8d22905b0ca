/** The chat screen. */

import { type Message, type Model, ModelError, type Stats } from "ggml-host-web";
import { clearError, element, showError } from "./page.js";

const transcript = element("transcript");
const prompt = element<HTMLTextAreaElement>("prompt");
const composer = element<HTMLFormElement>("composer");

const ENDINGS: Record<string, string> = { stopped: "stopped", "context-full": "the context is full" };

/** One conversation. A new one takes over the screen's controls. */
export class Chat {
  readonly #model: Model;
  readonly #messages: Message[] = [];
  #reply: AbortController | undefined;
  #isClosed = false;

  constructor(model: Model) {
    this.#model = model;
    transcript.replaceChildren();
    prompt.placeholder = model.info.hasChatTemplate ? "Ask something" : "Start a text for the model to continue";
    this.#showControls();
    this.#listen();
    prompt.focus();
  }

  close(): void {
    this.#isClosed = true;
    this.#reply?.abort();
  }

  #listen(): void {
    composer.onsubmit = (event) => {
      event.preventDefault();
      if (prompt.value.trim() && !this.#reply) void this.#send(prompt.value);
    };
    prompt.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      composer.requestSubmit();
    };
    element("stop").onclick = () => this.#reply?.abort();
    document.onkeydown = ({ key }) => {
      if (key === "Escape") this.#reply?.abort();
    };
    for (const suggestion of element("suggestions").querySelectorAll("button")) {
      suggestion.onclick = () => this.#send(suggestion.textContent);
    }
  }

  async #send(content: string): Promise<void> {
    clearError();
    prompt.value = "";
    this.#reply = new AbortController();
    this.#messages.push({ role: "user", content });
    const [question, answer] = [addMessage("user", content), addMessage("assistant", "")];
    this.#showControls();
    try {
      await this.#stream(content, answer, this.#reply.signal);
      this.#messages.push({ role: "assistant", content: answer.text.data });
    } catch (error) {
      if (this.#isClosed) return;
      // Hand the message back, so that it can be shortened or sent again.
      this.#messages.pop();
      for (const { box } of [question, answer]) box.remove();
      prompt.value ||= content;
      const isFull = error instanceof ModelError && error.code === "too-long";
      showError(isFull ? `${error.message} Shorten the message, or start a new chat.` : error);
    }
    this.#reply = undefined;
    if (!this.#isClosed) this.#showControls();
  }

  async #stream(content: string, { box, text }: Shown, signal: AbortSignal): Promise<void> {
    const model = this.#model;
    const reply = model.info.hasChatTemplate
      ? model.chat(this.#messages, { signal })
      : model.complete(content, { signal });
    const speed = box.appendChild(paragraph("speed quiet", "Reading your message…"));
    // A screen reader then waits for the whole reply.
    box.ariaBusy = "true";
    transcript.scrollTop = transcript.scrollHeight;
    for await (const piece of reply) {
      followingTheEnd(() => text.appendData(piece));
      speed.textContent = summary(reply.stats);
    }
    speed.textContent = summary(reply.stats);
    box.ariaBusy = "false";
  }

  #showControls(): void {
    const focused = document.activeElement;
    element("send").hidden = this.#reply !== undefined;
    element("stop").hidden = this.#reply === undefined;
    element("suggestions").hidden = this.#messages.length > 0 || !this.#model.info.hasChatTemplate;
    if (focused?.closest("[hidden]")) prompt.focus();
  }
}

interface Shown {
  box: HTMLElement;
  text: Text;
}

function addMessage(role: "user" | "assistant", content: string): Shown {
  const box = transcript.appendChild(document.createElement("article"));
  box.className = `message ${role}`;
  box.ariaLabel = role === "user" ? "You" : "The model";
  return { box, text: box.appendChild(paragraph("text", "")).appendChild(new Text(content)) };
}

function paragraph(className: string, textContent: string): HTMLElement {
  return Object.assign(document.createElement("p"), { className, textContent });
}

/** Keeps the newest text in view, unless the reader has scrolled up. */
function followingTheEnd(change: () => void): void {
  const isAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
  change();
  if (isAtEnd) transcript.scrollTop = transcript.scrollHeight;
}

function summary({ tokens, tokensPerSecond, finish }: Stats): string {
  const count = tokens === 1 ? "1 token" : `${tokens} tokens`;
  const speed = tokensPerSecond > 0 && `${tokensPerSecond.toFixed(1)} tokens/s`;
  return [count, speed, finish && ENDINGS[finish]].filter(Boolean).join(" · ");
}
