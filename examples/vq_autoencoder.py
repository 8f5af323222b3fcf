"""Train an autoencoder that stores each digit as one of 32 codes, and score the codes as clusters."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import xclust.torch

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
pixels, digits = load_digits(return_X_y=True)
images = torch.tensor(pixels / 16, dtype=torch.float32, device=device)
train, test = images[:1400], images[1400:]

encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 16))
quantizer = xclust.torch.VectorQuantizer(32, 16, random_state=0)
decoder = nn.Sequential(nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 64))
model = nn.ModuleList([encoder, quantizer, decoder]).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)  # the codes need no optimizer

for epoch in range(12):
    model.train()
    for batch in torch.randperm(len(train)).split(64):
        quantized, _, commitment = quantizer(encoder(train[batch]))
        loss = nn.functional.mse_loss(decoder(quantized), train[batch]) + 0.25 * commitment
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    model.eval()  # or the test images would move the codes
    with torch.no_grad():
        _, codes, _ = quantizer(encoder(test))
        error = nn.functional.mse_loss(decoder(quantizer.decode(codes)), test)
    nmi = xclust.evaluate(digits[1400:], codes, scores="nmi")["nmi"]
    print(f"epoch {epoch}: test error {error:.4f}, {len(codes.unique())} codes in use, NMI {nmi:.3f}")
