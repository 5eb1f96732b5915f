preset: compact
experts: [timm/resnet18.a1_in1k]
precision: float32
workdir: run
source: {media: source, captions: source.csv}
target: {media: target, captions: own.csv}
evaluation: {captions: target.csv}
