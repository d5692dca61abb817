"""What the weight formats' functions and PyTorch layers share."""
