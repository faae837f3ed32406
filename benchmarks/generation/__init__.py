"""Generation with a real model: no constraint, JSON mode, llama.cpp's grammar and Maskwire, on labelled cases."""
