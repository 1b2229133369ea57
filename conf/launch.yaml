# What a launcher's job is told: the folder of a run to carry on.
folder: null
