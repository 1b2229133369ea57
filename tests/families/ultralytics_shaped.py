"""Writes layer lists and checkpoints that are laid out as those of the `ultralytics` package, from a description.

The modules run, so they are also an oracle for the imported network.
"""

import math
import sys
from dataclasses import dataclass
from types import ModuleType
from unittest import mock

import torch
from torch import nn

SCALES = {
    "yolov5": [[0.33, 0.25, 1024], [0.33, 0.5, 1024], [0.67, 0.75, 1024], [1, 1, 1024], [1.33, 1.25, 1024]],
    "yolov8": [[0.33, 0.25, 1024], [0.33, 0.5, 1024], [0.67, 0.75, 768], [1, 1, 512], [1, 1.25, 512]],
    "yolo11": [[0.5, 0.25, 1024], [0.5, 0.5, 1024], [0.5, 1, 512], [1, 1, 512], [1, 1.5, 512]],
}


def layer_list(family):
    """Gives the content of yolov5.yaml, yolov8.yaml, yolo11.yaml or yolo26.yaml."""
    is_26, is_v5 = family == "yolo26", family == "yolov5"
    if family in ("yolo11", "yolo26"):
        stages = [[2, "C3k2", each] for each in ([256, False, 0.25], [512, False, 0.25], [512, True], [1024, True])]
        end = [[-1, 1, "SPPF", [1024, 5, 3, True] if is_26 else [1024, 5]], [-1, 2, "C2PSA", [1024]]]
        neck = [[2, "C3k2", [width, is_26]] for width in (512, 256, 512)]
        neck.append([1, "C3k2", [1024, True, 0.5, True]] if is_26 else [2, "C3k2", [1024, True]])
    else:
        block, repeats = ("C3", [3, 6, 9, 3]) if is_v5 else ("C2f", [3, 6, 6, 3])
        stages = [[count, block, [128 << level, True]] for level, count in enumerate(repeats)]
        end = [[-1, 1, "SPPF", [1024, 5]]]
        neck = [[3, block, [width, False] if is_v5 else [width]] for width in (512, 256, 512, 1024)]
    rows = [[-1, 1, "Conv", [64, 6, 2, 2] if is_v5 else [64, 3, 2]]]
    for level, stage in enumerate(stages):
        rows += [[-1, 1, "Conv", [128 << level, 3, 2]], [-1, *stage]]
    rows += end
    in_backbone, laterals = len(rows), []
    for tap, block in zip((6, 4), neck, strict=False):
        rows += [[-1, 1, "Conv", [block[2][0], 1, 1]]] * is_v5
        laterals.append(len(rows) - 1)
        rows += [[-1, 1, "nn.Upsample", ["None", 2, "nearest"]], [[-1, tap], 1, "Concat", [1]], [-1, *block]]
    for width, block in zip((256, 512), neck[2:], strict=True):
        rows += [[-1, 1, "Conv", [width, 3, 2]], [[-1, laterals.pop()], 1, "Concat", [1]], [-1, *block]]
    rows.append([[len(rows) - 7, len(rows) - 4, len(rows) - 1], 1, "Detect", ["nc"]])
    layout = {"nc": 80, "scales": dict(zip("nsmlx", SCALES.get(family, SCALES["yolo11"]), strict=True))}
    layout |= {"end2end": True, "reg_max": 1} if is_26 else {}
    return layout | {"backbone": rows[:in_backbone], "head": rows[in_backbone:]}


class Conv(nn.Module):
    def __init__(self, before, after, kernel=1, stride=1, padding=None, groups=1, act=True):
        super().__init__()
        self.conv = nn.Conv2d(before, after, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
        self.bn, self.act = nn.BatchNorm2d(after, eps=1e-3, momentum=1), nn.SiLU() if act else nn.Identity()

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))

    def forward_fuse(self, x):
        return self.act(self.conv(x))


class DWConv(Conv):
    def __init__(self, width):
        super().__init__(width, width, 3, groups=width)


class Bottleneck(nn.Module):
    def __init__(self, width, add, first_kernel=3, ratio=1):
        super().__init__()
        self.cv1, self.cv2 = Conv(width, int(width * ratio), first_kernel), Conv(int(width * ratio), width, 3)
        self.add = add

    def forward(self, x):
        return self.cv2(self.cv1(x)) + x * self.add


class C3(nn.Module):
    def __init__(self, before, after, repeats, add=True, first_kernel=1):
        super().__init__()
        self.cv1, self.cv2, self.cv3 = Conv(before, after // 2), Conv(before, after // 2), Conv(after, after)
        self.m = nn.Sequential(*(Bottleneck(after // 2, add, first_kernel) for _ in range(repeats)))

    def forward(self, x):
        return self.cv3(torch.hstack([self.m(self.cv1(x)), self.cv2(x)]))


class C3k(C3):
    pass


class C2(nn.Module):
    def __init__(self, before, after, repeats, add=True):
        super().__init__()
        self.cv1, self.cv2 = Conv(before, after), Conv(after, after)
        self.m = nn.Sequential(*(Bottleneck(after // 2, add) for _ in range(repeats)))

    def forward(self, x):
        first, second = self.cv1(x).chunk(2, 1)
        return self.cv2(torch.hstack([self.m(first), second]))


class C2f(nn.Module):
    def __init__(self, before, after, repeats, add=False, expansion=0.5, unit=None):
        super().__init__()
        half = int(after * expansion)
        self.cv1, self.cv2 = Conv(before, 2 * half), Conv((2 + repeats) * half, after)
        self.m = nn.ModuleList(unit(half) if unit else Bottleneck(half, add) for _ in range(repeats))

    def forward(self, x):
        maps = list(self.cv1(x).chunk(2, 1))
        for unit in self.m:
            maps.append(unit(maps[-1]))
        return self.cv2(torch.hstack(maps))


class C3k2(C2f):
    def __init__(self, before, after, repeats, nests=False, expansion=0.5, attends=False):
        def unit(width):
            if attends:
                return nn.Sequential(Bottleneck(width, True, ratio=0.5), PSABlock(width))
            return C3k(width, width, 2, True, 3) if nests else Bottleneck(width, True, ratio=0.5)

        super().__init__(before, after, repeats, True, expansion, unit)


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.num_heads = max(width // 64, 1)
        self.key_dim = width // self.num_heads // 2
        self.qkv, self.proj = Conv(width, 2 * width, act=False), Conv(width, width, act=False)
        self.pe = Conv(width, width, 3, groups=width, act=False)

    def forward(self, x):
        heads, size = self.qkv(x).flatten(2).unflatten(1, (self.num_heads, -1)), self.key_dim
        query, key, value = heads[:, :, :size], heads[:, :, size : 2 * size], heads[:, :, 2 * size :]
        shares = (torch.einsum("bhcp,bhcq->bhpq", query, key) / math.sqrt(size)).softmax(3)
        attended = torch.einsum("bhpq,bhcq->bhcp", shares, value)
        return self.proj(attended.reshape(x.shape) + self.pe(value.reshape(x.shape)))


class PSABlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attn, self.add = Attention(width), True
        self.ffn = nn.Sequential(Conv(width, 2 * width), Conv(2 * width, width, act=False))

    def forward(self, x):
        x = x + self.attn(x)
        return x + self.ffn(x)


class C2PSA(nn.Module):
    def __init__(self, before, after, repeats):
        super().__init__()
        self.cv1, self.cv2 = Conv(before, after), Conv(after, after)
        self.m = nn.Sequential(*(PSABlock(after // 2) for _ in range(repeats)))

    def forward(self, x):
        first, second = self.cv1(x).chunk(2, 1)
        return self.cv2(torch.hstack([first, self.m(second)]))


class SPPF(nn.Module):
    def __init__(self, before, after, size, pools=None, add=False):
        super().__init__()
        self.cv1, self.cv2 = Conv(before, before // 2, act=not pools), Conv(2 * before, after)
        self.m = nn.MaxPool2d(size, 1, size // 2)
        if pools:
            self.n, self.add = pools, add

    def forward(self, x):
        maps = [self.cv1(x)]
        for _ in range(3):
            maps.append(self.m(maps[-1]))
        return self.cv2(torch.hstack(maps)) + x * getattr(self, "add", False)


class Concat(nn.Module):
    def forward(self, maps):
        return torch.hstack(maps)


class DFL(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(16, 1, 1, bias=False)
        self.conv.weight.data = torch.arange(16.0).view(1, 16, 1, 1)


class Detect(nn.Module):
    def __init__(self, widths, classes, bins, is_dual, is_depthwise, widest):
        super().__init__()
        self.nc, self.dfl = classes, DFL() if bins > 1 else nn.Identity()
        box_width, class_width = max(16, widths[0] // 4, 4 * bins), max(widths[0], min(classes, widest))

        def stack(before, width, outputs, is_depthwise=False):
            def layer(before):
                return nn.Sequential(DWConv(before), Conv(before, width)) if is_depthwise else Conv(before, width, 3)

            return nn.Sequential(layer(before), layer(width), nn.Conv2d(width, outputs, 1))

        for prefix in ["", "one2one_"][: 1 + is_dual]:
            classifiers = (stack(each, class_width, classes, is_depthwise) for each in widths)
            self.add_module(f"{prefix}cv2", nn.ModuleList(stack(each, box_width, 4 * bins) for each in widths))
            self.add_module(f"{prefix}cv3", nn.ModuleList(classifiers))
            for boxes in self.get_submodule(f"{prefix}cv2"):
                boxes[2].bias.data += 2
                boxes[2].weight.data /= 10

    def forward(self, maps):
        """Gives the [B, points, channels] box and class logits of each branch."""
        return [
            torch.cat([stack(x).flatten(2) for stack, x in zip(stacks, maps, strict=True)], 2).mT
            for name in ("cv2", "cv3", "one2one_cv2", "one2one_cv3")
            if (stacks := getattr(self, name, None))
        ]


class DetectionModel(nn.Module):
    """`release` is one of the releases that built another network from the same list."""

    def __init__(self, layout, names, size="n", release="8.4.190"):
        super().__init__()
        (depth, width, cap), layers, widths = layout["scales"][size], [], []
        rows = layout["backbone"] + layout["head"]
        for source, repeats, kind, arguments in rows:
            before = [widths[each] if widths else 3 for each in (source if isinstance(source, list) else [source])]
            after = sum(before)
            if kind == "Detect":
                is_depthwise = release == "8.3.0" or any(row[2] == "C3k2" for row in rows)
                settings = layout.get("reg_max", 16), layout.get("end2end", False), is_depthwise
                layer = Detect(before, len(names), *settings, math.inf if release == "8.0.5" else 100)
            elif kind in ("Concat", "nn.Upsample"):
                layer = Concat() if kind == "Concat" else nn.Upsample(scale_factor=2)
            else:
                listed, *rest = arguments
                is_unscaled = listed == len(names) and release == "8.3.0"
                after = listed if is_unscaled else math.ceil(min(listed, cap) * width / 8) * 8
                rest = [True, *rest[1:]] if kind == "C3k2" and size in "mlx" else rest
                rest = [5, 3] if kind == "SPPF" and release == "8.4.0" and len(rest) == 1 else rest
                count = [] if kind in ("Conv", "SPPF") else [max(round(repeats * depth), 1)]
                layer = globals()[kind](before[0], after, *count, *rest)
            layer.i, layer.f = len(layers), source
            layers.append(layer)
            widths.append(after)
        self.model, self.names, self.stride = nn.Sequential(*layers), dict(enumerate(names)), torch.tensor([8, 16, 32])
        self.yaml = layout | {"nc": len(names), "scale": size, "yaml_file": "model.yaml", "channels": 3}
        if release == "8.0.5":
            self.yaml = {key: layout[key] for key in ("backbone", "head")}
            self.yaml |= {"nc": len(names), "depth_multiple": depth, "width_multiple": width, "ch": 3}

    def forward(self, x):
        maps = []
        for layer in self.model:
            x = [maps[each] for each in layer.f] if isinstance(layer.f, list) else maps[layer.f] if maps else x
            maps.append(layer(x))
        return maps[-1]

    @torch.no_grad()
    def as_if_trained(self, images):
        """Gives each BatchNorm values of its own, and rounds all to fp16, as saving does."""
        for norm in (each for each in self.modules() if isinstance(each, nn.BatchNorm2d)):
            norm.weight.uniform_(0.2, 0.5)
            norm.bias.normal_(0, 0.3)
        self.train()(images)
        return self.eval().half().float()

    def fuse(self, drop=None):
        """`drop` is the prefix of the branch that a YOLO26 loses."""
        for block in [each for each in self.modules() if isinstance(each, Conv)]:
            block.conv, block.forward = nn.utils.fuse_conv_bn_eval(block.conv, block.bn), block.forward_fuse
            del block.bn
        for name in () if drop is None else ("cv2", "cv3"):
            setattr(self.model[-1], drop + name, None)
        return self.half().float()


@dataclass
class Call:
    """Is pickled as a call of `function`, which may be another Call."""

    function: object
    arguments: tuple = ()

    def __call__(self):
        """Pickle wants a function to be callable."""

    def __reduce__(self):
        return self.function, self.arguments


_NAMED = {}


def named(path):
    """Gives an empty class that is pickled under this import path."""
    home, _, name = path.rpartition(".")
    return _NAMED.setdefault(path, type(name, (nn.Module,) if ".nn." in path else (), {"__module__": home}))


def as_dill_would(model):
    """With dill installed, a fused block's bound method is pickled as a call of a type that is looked up by name."""
    method_type = Call(named("dill._dill._load_type"), ("MethodType",))
    for block in (each for each in model.modules() if "forward" in vars(each)):
        block.forward = Call(method_type, (Call(getattr, (Conv, "forward_fuse")), block))
    return model


def save_checkpoint(path, content, release="8.4.190"):
    """`content` is a whole checkpoint, or the model of a stripped one."""
    if isinstance(content, nn.Module):
        content = {"model": content, "ema": None, "epoch": -1, "train_args": {"imgsz": 64}, "version": release}
    homes = {"conv": [Conv, DWConv, Concat], "head": [Detect]}
    homes["block"] = [Bottleneck, C3, C3k, C2, C2f, C3k2, Attention, PSABlock, C2PSA, SPPF, DFL]
    DetectionModel.__module__, modules = "ultralytics.nn.tasks", {}
    for home, classes in homes.items():
        for each in classes:
            each.__module__ = "ultralytics.nn.modules" + f".{home}" * (release != "8.0.5")
    for each in [DetectionModel, *(each for classes in homes.values() for each in classes), *_NAMED.values()]:
        for home in (each.__module__.partition(".")[0], each.__module__):
            modules.setdefault(home, ModuleType(home))
        setattr(modules[each.__module__], each.__name__, each)
    for model in (each for each in content.values() if isinstance(each, nn.Module)):
        model.half()
    with mock.patch.dict(sys.modules, modules):
        torch.save(content, path)
    return path
