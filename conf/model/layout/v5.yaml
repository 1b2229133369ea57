# Release v5.0: the Focus stem, nine repeats at P3, and SPP before a last block without shortcuts.
stem: focus
repeats: [3, 9, 9, 3]
pooling: spp
backbone: {_target_: csp_darknet, pooling_first: true}
