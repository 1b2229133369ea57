# A sixth level, at stride 64, for large objects in 1280-pixel images.
channels: [64, 128, 256, 512, 768, 1024]
repeats: [3, 6, 9, 3, 3]
anchors:
  - [19, 27, 44, 40, 38, 94]
  - [96, 68, 86, 152, 180, 137]
  - [140, 301, 303, 264, 238, 542]
  - [436, 615, 739, 380, 925, 792]
