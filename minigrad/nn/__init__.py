"""Modules and layers."""

from minigrad.autodiff.variable import Buffer, Parameter
from minigrad.nn import init
from minigrad.nn.convolution import Conv2d, MaxPool2d
from minigrad.nn.layers import Dense, Dropout, Embedding, Flatten, Sequential
from minigrad.nn.module import Module
from minigrad.nn.normalization import BatchNorm, LayerNorm
from minigrad.nn.scaling import MinMaxScale, Standardize

__all__ = [
    "BatchNorm",
    "Buffer",
    "Conv2d",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "LayerNorm",
    "MaxPool2d",
    "MinMaxScale",
    "Module",
    "Parameter",
    "Sequential",
    "Standardize",
    "init",
]
