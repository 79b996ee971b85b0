"""Pretrained language models. Nothing here imports transformers until a model is looked for."""
