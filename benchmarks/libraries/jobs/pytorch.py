"""PyTorch, by its two routes."""

from typing import Any

from .registry import F32_ROUNDING, Run, job


@job(tolerance=F32_ROUNDING, environment="torch")
def torchax() -> Run:
    """Inference of a small vision transformer"""
    import jax
    import torch
    import torchax
    from torch import nn

    class VisionTransformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.patches = nn.Conv2d(3, 192, 8, stride=8)
            layer = nn.TransformerEncoderLayer(192, 3, 768, activation="gelu", batch_first=True, norm_first=True)
            self.encoder = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
            self.head = nn.Linear(192, 10)

        def forward(self, images: Any) -> Any:
            return self.head(self.encoder(self.patches(images).flatten(2).transpose(1, 2)).mean(1))

    torch.manual_seed(0)
    weights, apply = torchax.extract_jax(VisionTransformer().eval())
    images = jax.numpy.asarray(torch.randn(8, 3, 64, 64).numpy())
    predict = jax.jit(lambda weights, images: apply(weights, (images,)))
    return lambda: predict(weights, images)


# Rounding can flip a ReLU or the winner of a pool, which moves a gradient by far more than the rounding itself.
@job(tolerance=10 * F32_ROUNDING, environment="torch", through_jax=False)
def torch_xla() -> Run:
    """Five SGD steps of a convolutional network with batch normalisation"""
    import torch
    import torch_xla
    from torch import nn

    torch.manual_seed(0)
    device = torch_xla.device()
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.GELU(),
        nn.AvgPool2d(4),
        nn.Flatten(),
        nn.Linear(512, 10),
    ).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images = torch.randn(32, 3, 32, 32).to(device)
    labels = torch.randint(10, (32,)).to(device)

    def run() -> Any:
        losses = []
        for _ in range(5):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimiser.step()
            torch_xla.sync()
            losses.append(loss.item())
        return losses, model[0].weight.detach().cpu().numpy()

    return run
