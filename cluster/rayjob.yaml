# One training run on Kubernetes, on a cluster that lives as long as the run. It needs KubeRay 1.6 or later.
# This file validates against the RayJob CRD of KubeRay 1.6.0 and 1.7.0. See docs/cluster.md.
#
# Build and push cluster/Dockerfile, fill in the values marked REPLACE, then:
#   kubectl apply -f cluster/rayjob.yaml
#
# An operator that has RAYJOB_STATUS_CHECK_TIMEOUT_SECONDS fails a job for good, whatever backoffLimit says, once the
# head has not answered for that long: 300 s by default. A new machine for the head can take longer, so raise it:
#   kubectl set env deployment/kuberay-operator RAYJOB_STATUS_CHECK_TIMEOUT_SECONDS=3600
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raysgns
spec:
  # It trains, resumes or updates the model, whichever is due.
  entrypoint: bash /opt/finish.sh s3://REPLACE/model s3://REPLACE/text --num-workers 8 --threads 14
  backoffLimit: 5 # each retry gets a new cluster, and goes on from the last checkpoint
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
    headGroupSpec:
      serviceType: ClusterIP # the submitter must reach the dashboard, and nothing outside Kubernetes can
      labels: {ray.io/market-type: on-demand}
      rayStartParams: {num-cpus: "0"} # the driver and the server run here, and no worker
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 600
          nodeSelector: {REPLACE: REPLACE} # a pool of machines that are not spot
          containers:
            - name: ray
              image: &image REPLACE
              env:
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "600"} # `ray job stop` would allow a checkpoint only 3 s
              lifecycle:
                preStop: # on an eviction, the run writes its checkpoint before Ray is told to stop
                  exec:
                    command:
                      - bash
                      - -c
                      - >-
                        run=$(cat "${TMPDIR:-/tmp}/raysgns.pid") && kill "$run" &&
                        while kill -0 "$run"; do sleep 1; done; true
              envFrom: &credentials
                - secretRef: {name: raysgns-storage} # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
              resources:
                requests: {cpu: "4", memory: 48Gi, ephemeral-storage: 20Gi}
                limits: {cpu: "4", memory: 48Gi, ephemeral-storage: 20Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        labels: {ray.io/market-type: spot} # keeps servers away
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            nodeSelector: {REPLACE: REPLACE} # a pool of spot machines; add a toleration if it is tainted
            containers:
              - name: ray
                image: *image
                envFrom: *credentials
                resources: # a worker's scratch files take 4 bytes a token of its shard, and 30 a row
                  requests: {cpu: "14", memory: 24Gi, ephemeral-storage: 20Gi}
                  limits: {cpu: "14", memory: 24Gi, ephemeral-storage: 20Gi}
