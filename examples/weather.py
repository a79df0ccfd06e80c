"""Train a small forecast on tendencies with forcings, roll it out, and write it as NetCDF.

Usage: python examples/weather.py [FILES OR FOLDER]
"""

import sys

import numpy as np
import torch
import xarray
from torch import nn

import headrace as hr

EPOCHS, BATCH, ROLLOUT, OUTPUT = 6, 8, 8, "forecast.nc"
OPTIONS = {
    "differences": True,
    "forcings": ["cos_zenith", "sin_time_of_year", "cos_time_of_year"],
    "constants": ["sin_latitude", "cos_latitude"],
    "fill_nan": 0,
}
INPUTS = ("x", "forcing", "constants")


class Tendency(nn.Module):
    """The next change, from each channel's neighbourhood, the forcings and the constants."""

    def __init__(self, source):
        super().__init__()
        channels = len(source.input_channels)
        self.state = nn.Conv2d(
            channels, channels, 3, padding=1, groups=channels, padding_mode="replicate"
        )
        self.outside = nn.Conv2d(
            len(source.forcing_channels + source.constant_channels), channels, 1
        )

    def forward(self, x, forcing, constants):
        return self.state(x) + self.outside(torch.cat([forcing, constants], 1))


def train(source):
    model, weights = Tendency(source), torch.tensor(source.area_weights, dtype=torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    fields = (*INPUTS, "y", "y_valid")
    with hr.Loader(source, BATCH, shuffle=True, fields=fields, framework="torch") as loader:
        for epoch in range(EPOCHS):
            losses = []
            for *inputs, y, valid in loader:
                loss = (weights * valid * (model(*inputs) - y) ** 2).mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            print(f"epoch {epoch}: loss {np.mean(losses):.4f}")
    return model


@torch.no_grad()
def roll_out(model, source, stats):
    """From the first sample. Those that follow it give only their forcings and their times."""
    x, states = torch.tensor(source[0]["x"]), []
    std = torch.tensor(stats.std, dtype=torch.float32)[:, None, None]
    for index in range(min(ROLLOUT, len(source))):
        sample = source[index]
        y = model(x[None], *(torch.tensor(sample[name])[None] for name in INPUTS[1:]))[0]
        states.append(source.to_xarray(y, sample["time"], x=x))
        x = x + source.denormalize(y) / std
    return xarray.concat(states, "time")


def forecast(path):
    stats = hr.statistics(hr.weather.open(path, **OPTIONS))
    model = train(hr.weather.open(path, **OPTIONS, stats=stats, mask_nan=True))
    states = roll_out(model, hr.weather.open(path, **OPTIONS, stats=stats), stats)
    states.to_netcdf(OUTPUT)
    print(f"wrote {states.sizes['time']} steps to {OUTPUT}")


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    forecast(sys.argv[1:] or hr.sample_data("weather/era5"))


if __name__ == "__main__":
    main()
