# Kubernetes: a RayJob with a GPU head for the learner, and worker pods that come and go with the rollout workers.
# It needs KubeRay 1.6 or later. Fill in the lines marked EDIT, then: kubectl apply -f cluster/kuberay.yaml
# This file has not been run on Kubernetes. docs/clusters.md is the guide.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: marl-ray
spec:
  # EDIT: your env and budget, and a bucket. The head's disk is deleted with it.
  entrypoint: >-
    python -m marl_ray.train --algo mappo --env mpe2.simple_spread_v4 --workers 64 --steps 100_000_000
    --run-dir s3://EDIT/runs/first --resume
  backoffLimit: 3  # each retry has a new cluster, and resumes from the bucket
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 300
    headGroupSpec:
      # Four CPUs take workers. The driver, the learner and the evaluator run on the rest.
      # The autoscaler's container asks for another half of a CPU, so the pod fits a node with eight.
      rayStartParams: {num-cpus: "4"}
      template:
        spec:
          containers:
            - name: head
              # EDIT: rayproject/ray:2.61.0-py311-gpu, with this package and your env's dependencies installed.
              image: &image EDIT
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_task_events_max_num_task_in_gcs, value: "2000"}
              envFrom:
                # EDIT: a secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Only the head needs it.
                - secretRef: {name: marl-ray-bucket}
              resources:
                requests: &head {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                limits: *head
    workerGroupSpecs:
      - groupName: rollouts
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  requests: &worker {cpu: "15", memory: 24Gi}
                  limits: *worker
