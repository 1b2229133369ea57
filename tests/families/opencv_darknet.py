"""Runs a Darknet model with OpenCV 4, from an environment that has it: CFG WEIGHTS IMAGES.npy OUTPUT.npy."""

import sys

import cv2
import numpy as np

if __name__ == "__main__":
    cfg, weights, images, output = sys.argv[1:]
    network = cv2.dnn.readNetFromDarknet(cfg, weights)
    network.setInput(np.load(images))
    levels = network.forward(network.getUnconnectedOutLayersNames())
    np.save(output, np.vstack(sorted(levels, key=len, reverse=True)))
