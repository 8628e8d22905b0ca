/** Turns messages into a prompt with the Jinja template in the model's metadata. */

import { Template } from "@huggingface/jinja";
import { ModelError, messageOf } from "../errors.js";
import type { Message } from "../types.js";
import type { Llama } from "./llama.js";

const CHATML =
  "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}" +
  "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/** The model's own template. A converter may have left it out, but a model whose turns end as ChatML's do uses that. */
export function templateOf(llama: Llama): string | undefined {
  return llama.metadata("tokenizer.chat_template") || (llama.specialText("eos") === "<|im_end|>" ? CHATML : undefined);
}

export function chatPrompt(llama: Llama, messages: Message[]): string {
  const template = templateOf(llama);
  if (!template) throw new ModelError("unsupported-call", "This model has no chat template. Use complete() instead.");
  const special = { bos_token: llama.specialText("bos"), eos_token: llama.specialText("eos") };
  try {
    return new Template(template).render({ messages, add_generation_prompt: true, ...special });
  } catch (error) {
    throw new ModelError("unsupported-call", `The model's chat template refused the messages: ${messageOf(error)}`);
  }
}
