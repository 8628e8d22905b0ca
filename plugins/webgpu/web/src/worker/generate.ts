/** Reads a prompt, and then samples one token at a time. */

import { ModelError } from "../errors.js";
import type { Calls } from "../protocol.js";
import type { Stats } from "../types.js";
import { chatPrompt } from "./chat.js";
import type { Session } from "./load.js";
import { batchesOf, tokensOf } from "./tokens.js";

export async function generate(
  session: Session,
  { prompt, sampling }: Calls["generate"]["input"],
  report: (update: Calls["generate"]["update"]) => void,
  isStopped: () => Promise<boolean>,
): Promise<Stats> {
  const { llama } = session;
  if (!session.canGenerate) throw new ModelError("unsupported-call", "This model gives only embeddings, not text.");
  const started = performance.now();
  const tokens = tokensOf(session, typeof prompt === "string" ? prompt : chatPrompt(llama, prompt));
  const cachedTokens = await keepSharedStart(session, tokens);
  const stats: Stats = { promptTokens: tokens.length, cachedTokens, promptSeconds: 0, tokens: 0, tokensPerSecond: 0 };

  for (const batch of batchesOf(tokens.slice(cachedTokens), session.batch)) {
    if (await isStopped()) return { ...stats, finish: "stopped" };
    await append(session, batch);
  }
  const promptEnded = performance.now();
  stats.promptSeconds = (promptEnded - started) / 1000;

  // A character may span tokens. One that the last token leaves unfinished is dropped.
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  llama.setSampler(sampling);
  while (stats.tokens < sampling.maxTokens) {
    const token = await llama.sample();
    if (llama.endsGeneration(token)) return { ...stats, finish: "end" };
    if (stats.tokens > 0) stats.tokensPerSecond = (1000 * stats.tokens) / (performance.now() - promptEnded);
    stats.tokens++;
    report({ text: decoder.decode(llama.piece(token), { stream: true }), stats });

    if (stats.tokens === sampling.maxTokens) break;
    if (session.cached.length === session.contextLength) return { ...stats, finish: "context-full" };
    if (await isStopped()) return { ...stats, finish: "stopped" };
    await append(session, [token]);
  }
  return { ...stats, finish: "max-tokens" };
}

/** Keeps what the KV cache shares with the prompt, such as a chat's earlier turns. Returns how many tokens that is. */
async function keepSharedStart(session: Session, tokens: number[]): Promise<number> {
  // The last token is always decoded again, for its logits.
  const shared = tokens.findIndex((token, index) => token !== session.cached[index] || index === tokens.length - 1);
  session.cached.length = await session.llama.rewind(shared);
  return session.cached.length;
}

async function append(session: Session, tokens: number[]): Promise<void> {
  await session.llama.decode(tokens);
  session.cached.push(...tokens);
}
