# Pascal VOC as it is usually reported: train on 2007 and 2012, score on 2007's test images.
path: datasets/VOCdevkit
download_hint: >-
  Download VOCtrainval_06-Nov-2007.tar, VOCtest_06-Nov-2007.tar and VOCtrainval_11-May-2012.tar from
  http://host.robots.ox.ac.uk/pascal/VOC/ and unpack them into its parent folder, or give data.path.
image_sets:
  train: [VOC2007/trainval, VOC2012/trainval]
  val: [VOC2007/test]
names: [
  aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse, motorbike, person,
  pottedplant, sheep, sofa, train, tvmonitor
]
