"""The inputs and the wrapper that rows share."""

from torch import nn

TOKENS, LONG = "x[4, 256, 512]", "x[1, 1024, 512]"
IMAGE, GRID = "x[4, 64, 56, 56]", "x[4, 56, 56, 96]"
SOUND, VIDEO = "x[4, 64, 4096]", "x[2, 32, 8, 28, 28]"
PAIR, CONTEXT = f"{TOKENS}, y[4, 256, 512]", f"{TOKENS}, y[4, 128, 512]"
ROW, LIKE = f"{TOKENS}, y[4, 1, 512]", f"{IMAGE}, y[4, 1, 48, 48]"


class Called(nn.Module):
    """`call(*layers, *inputs)` as a module, so that both sides pay for one dispatch."""

    def __init__(self, call, *layers):
        super().__init__()
        self.call, self.layers, self.registered = call, layers, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.call(*self.layers, *inputs)
