"""A model in a form that runs without minigrad."""

from minigrad.export.browser.page import web as web
from minigrad.export.onnx_model import onnx as onnx
