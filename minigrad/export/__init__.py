"""A model in a form that runs without minigrad."""

from minigrad.export.onnx_model import onnx as onnx
from minigrad.pages.web import web as web
