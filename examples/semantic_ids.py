"""Give each sentence a semantic id: three codes, from coarse to fine, so that like sentences share a prefix.

    python examples/semantic_ids.py FILE.npz

The file is as for sentence_embeddings.py: the sentences as `text`, their intents as `y`, and vectors as `X`.
"""

import sys

import numpy as np
import torch

import xclust.torch

torch.manual_seed(0)
with np.load(sys.argv[1]) as file:
    embeddings, sentences, intents = torch.tensor(file["X"]).float(), file["text"], file["y"]

quantizer = xclust.torch.ResidualQuantizer(64, embeddings.shape[1], 3, decay=0.9, random_state=0)
for _ in range(2):
    for batch in torch.randperm(len(embeddings)).split(1024):
        quantizer(embeddings[batch])  # in training mode, a call moves the codes

_, ids, _ = quantizer.eval()(embeddings)
for row in torch.nonzero((ids[:, :2] == ids[0, :2]).all(dim=1))[:5, 0]:
    print(ids[row].tolist(), sentences[row].strip())

print(f"{len(ids.unique(dim=0)):,} ids for {len(ids):,} sentences")
print(f"first code against the intents: NMI {xclust.evaluate(intents, ids[:, 0], scores='nmi')['nmi']:.3f}")
