# @package _global_
# Objectness learns only from the surest mistakes, three for each match.
# Hard-example mining: the easy background is left out.
model:
  background: hardest
