/** Turns a text into one vector: by the model's own pooling, or else as the mean over its tokens. */

import { ModelError } from "../errors.js";
import type { Session } from "./load.js";
import { batchesOf, tokensOf } from "./tokens.js";

export async function embed(session: Session, text: string): Promise<Float32Array> {
  const { llama, pooling } = session;
  if (pooling === "rank") throw new ModelError("unsupported-call", "This model ranks texts, and gives no embeddings.");
  const tokens = tokensOf(session, text);
  session.cached.length = await llama.rewind(0);

  const sum = new Float64Array(llama.embeddingLength);
  for (const batch of batchesOf(tokens, session.embeddingBatch)) {
    // A pooled vector already covers the batches before it.
    if (pooling !== "none") sum.fill(0);
    for (const [index, value] of (await llama.embed(batch)).entries()) {
      sum[index % sum.length] = (sum[index % sum.length] ?? 0) + value;
    }
  }
  const length = Math.hypot(...sum) || 1;
  return Float32Array.from(sum, (value) => value / length);
}
