"""Holds the texts that `--help` prints."""

OVERVIEW = """\
yolov5-lit COMMAND key=value ...

  train     train a detector; -m sweeps
  val       evaluate weights, and analyse their errors
  predict   find objects in images, videos and streams
  export    write a model for another runtime, and check it
  inspect   check and draw a dataset, or list a model's layers
  convert   write a dataset as COCO, YOLO or VOC
  ablate    run a study: does a change help?
  report    compare finished runs
  tune      search hyperparameters

yolov5-lit COMMAND --help has examples."""

COMMANDS = {
    "train": """\
Trains a detector. With no data.path, it trains briefly on built-in generated shapes.

  yolov5-lit train model=yolov5n hyp=fast data.path=my_set data.image_size=320 trainer.max_epochs=30
  yolov5-lit train weights=yolov5n.pt hyp=fast data.path=my_set        fine-tune
  yolov5-lit train resume=runs/a                                       continue a run
  yolov5-lit train ablation=[spp,focus] trainer.devices=4
  yolov5-lit train trainer=cpu trainer.profiler=simple callbacks=lr_monitor logger=[wandb,tensorboard]
  yolov5-lit train +callbacks.note._target_=my_callbacks.Note +callbacks.note.file=notes.txt
  yolov5-lit train -m model=yolov5s,yolov5m seed=0,1,2 logger=wandb    sweep

  model=       yolov5n, s, m, l, x; yolov5n6 to x6; yolov5s_v5 to x_v5; a YAML file with a layer list;
               or of another family: yolov1, yolov2, yolo9000, yolov3, yolov4, yolov4_csp, yolox_s, yolov7, ...
  hyp=         by default the model's own; scratch, scratch_low, scratch_med, scratch_high, voc, or a YAML file;
               or fast, which reaches a given mAP in far fewer epochs
  data.path=   a folder, a data.yaml or a COCO JSON
  trainer=     cpu, gpu, ddp, or mps (never tried); trainer.* are the keyword arguments of Lightning's Trainer
  callbacks=   lr_monitor, model_checkpoint, early_stopping, or a YAML file
  logger=      wandb, tensorboard, csv, or a YAML file
  for speed    data.batch_size (a number, or auto) data.workers data.cache trainer.precision
  also         data.image_size seed output_dir (or hydra.run.dir) experiment debug

--cfg job prints every setting, and --info defaults the files that were chosen. Neither runs anything.""",
    "val": """\
Evaluates weights by COCO's mAP@0.5:0.95, and shows which errors cost the rest.

  yolov5-lit val weights=runs/a/best.safetensors data.path=my_set
  yolov5-lit val weights=yolov5n.pt data.path=coco split=val trainer.precision=32-true
  yolov5-lit val -m weights=runs/a/best.safetensors data.path=my_set nms.iou=0.5,0.6,0.7
  yolov5-lit val predictions=other_tool.json data.path=my_set

  weights= may be an exported file, or [a,b] for an ensemble
  predictions= is in COCO's results format; first_category_id=1 if it counts the classes from 1
  tile=640 predicts large images in tiles, and logger=wandb logs the results
  also  split=test tta classes data.image_size nms.* letterbox.* score.max_detections trainer.* trust output_dir

--cfg job prints every setting, and --info defaults the files that were chosen. Neither runs anything.""",
    "predict": """\
Finds objects in images, videos and streams, and writes them drawn and as JSON.

  yolov5-lit predict weights=runs/a/best.safetensors source=photo.jpg
  yolov5-lit predict weights=yolov5n.pt source='photos/**/*.png' nms.min_score=0.5 save=[csv,crops]
  yolov5-lit predict weights=model.onnx source=clip.mp4 classes=[person,car]
  yolov5-lit predict weights=[a.safetensors,b.safetensors] source=photos tta=true
  yolov5-lit predict weights=best.safetensors source=aerial.tif tile=640
  yolov5-lit predict weights=yolov5n.pt source=0                       a camera; or rtsp://..., http://...

  save=  any of drawn, json, csv, coco, yolo, crops, heatmap
  also   data.image_size data.batch_size nms.* letterbox.* device precision trust output_dir

--cfg job prints every setting, and --info defaults the files that were chosen. Neither runs anything.""",
    "export": """\
Writes a model for another runtime, and runs it against PyTorch. With data.path it also gives mAP before and after.

  yolov5-lit export weights=runs/a/best.safetensors format=onnx
  yolov5-lit export weights=yolov5n.pt format=onnx dynamic=false with_nms=true nms.min_score=0.4
  yolov5-lit export weights=yolo26n.pt nms.kind=none
  yolov5-lit export weights=yolov5n.pt format=onnx data.image_size=[384,640]       fixed height and width, for video
  yolov5-lit export weights=runs/a/best.safetensors format=openvino int8=true data.path=my_set
  yolov5-lit export weights=runs/a/best.safetensors format=safetensors prune=0.3 data.path=my_set

  format=  onnx, openvino, torchscript, pt2, tflite, coreml, tensorrt, safetensors
  also     data.image_size data.batch_size opset calibration calibration_images trust output_dir

--cfg job prints every setting, and --info defaults the files that were chosen. Neither runs anything.""",
    "inspect": """\
Counts and checks a dataset, says how well the anchors fit, and draws its boxes and augmented samples.
It exits with 2 where train would refuse the dataset.
With model= or weights= and no data, it lists the layers with their shapes, parameters, FLOPs and time.

  yolov5-lit inspect data.path=my_set
  yolov5-lit inspect data.path=my_set model=yolov5n hyp=scratch_high data.image_size=320
  yolov5-lit inspect model=yolov5s ablation=spp
  yolov5-lit inspect weights=runs/a/best.safetensors

It takes train's settings.""",
    "convert": """\
Writes a copy of a dataset in another layout, and says what that layout cannot hold. Nothing is overwritten.

  yolov5-lit convert data.path=my_set format=coco
  yolov5-lit convert data.path=[my_set,more] format=yolo output_dir=joined

  format=  coco, yolo or voc
  also     data.names data.image_sets data.classes data.skip_faulty""",
    "ablate": """\
Trains a baseline and variants over several seeds, and reports whether each change helps.
The same command again continues, and trains only what is missing.

  yolov5-lit ablate variants=[spp,focus,no_mosaic] seeds=[0,1,2,3,4] model=yolov5n hyp=fast data.path=my_set
  yolov5-lit ablate variants=[relu,relu+no_ema] seconds_per_run=600 parallel=4 output_dir=runs/study
  yolov5-lit ablate design=factorial variants=[spp,focus,hardswish,giou] runs=16    every run tells of every switch
  yolov5-lit ablate design=cumulative variants=[a.yaml,b.yaml,c.yaml]               a, a+b, a+b+c
  yolov5-lit ablate variants=[a.yaml] folds=5 views=8                               for a small dataset
  yolov5-lit ablate study=my_study.yaml

  variants=   names of ablations; a+b combines two
  also        seeds datasets margin evaluate_on seconds_per_run, and all of train's settings""",
    "report": """\
Compares finished runs. Runs that differ only in their seed count as one variant.
The baseline is the first run without an ablation (in a folder, by name), unless baseline= names a variant.

  yolov5-lit report runs=[runs/a,runs/b,runs/c,runs/d]
  yolov5-lit report runs=[runs/my_sweep] baseline=model=yolov5s margin=0.005 output_dir=runs/my_report

A folder that val wrote, such as that of another tool's predictions, may be among the runs.
For runs from another machine, give data.path and trainer.accelerator.""",
    "tune": """\
Searches hyperparameters, and writes the best as a recipe for hyp=.
The same command again continues, also from several workers at once.

  yolov5-lit tune sampler=tpe trials=50 model=yolov5n hyp=fast data.path=my_set output_dir=runs/search
  yolov5-lit tune sampler=evolution trials=300 space=my_space.yaml data.path=my_set
  yolov5-lit train hyp=runs/search/best.yaml data.path=my_set

It takes train's settings too.""",
}
