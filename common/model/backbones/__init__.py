"""The kinds of pretrained network that give a model its features."""
