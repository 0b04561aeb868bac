"""How a network is trained: the skorch net, its loss, schedule and checkpoints."""
