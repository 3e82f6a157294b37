"""Modules and layers."""

from minigrad.autodiff.variable import Buffer, Parameter
from minigrad.nn import init
from minigrad.nn.attention import MultiHeadAttention
from minigrad.nn.convolution import AvgPool1d, AvgPool2d, Conv1d, Conv2d, MaxPool1d, MaxPool2d
from minigrad.nn.layers import Dense, Dropout, Embedding, Flatten, Sequential
from minigrad.nn.module import Module
from minigrad.nn.normalization import BatchNorm, LayerNorm
from minigrad.nn.recurrent import GRU, LSTM, RNN
from minigrad.nn.scaling import MinMaxScale, Standardize

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "Buffer",
    "Conv1d",
    "Conv2d",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "LayerNorm",
    "MaxPool1d",
    "MaxPool2d",
    "MinMaxScale",
    "Module",
    "MultiHeadAttention",
    "Parameter",
    "Sequential",
    "Standardize",
    "init",
]
