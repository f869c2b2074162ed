"""How one add becomes many jobs: parameters, and the placeholders that they fill."""
