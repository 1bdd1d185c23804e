# Keeps a model current on Kubernetes 1.31 or later, in one pod a night. It needs no KubeRay. See docs/updates.md.
#
# Build and push cluster/Dockerfile, fill in the values marked REPLACE, then:
#   kubectl apply -f cluster/nightly.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: raysgns-nightly
spec:
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 6 # each retry goes on from the last checkpoint
      # 23 hours. A pod that stays pending, or is evicted again and again, would block every later night.
      activeDeadlineSeconds: 82800
      podReplacementPolicy: Failed # an evicted pod first writes its checkpoint, and lets go of the model
      podFailurePolicy:
        rules:
          - action: Ignore # an eviction uses up no retry
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          - action: FailJob # the gate rejected a file. A retry would only say so again
            onExitCodes: {containerName: raysgns, operator: In, values: [3]}
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 600
          shareProcessNamespace: true # or the command would be process 1, which ignores SIGTERM while it starts
          containers:
            - name: raysgns
              image: REPLACE
              command: [raysgns, refresh]
              args:
                - s3://REPLACE/model
                - s3://REPLACE/logs
                - --keep-versions=7
                - --max-surprise=0.1
                - --json
              envFrom:
                - secretRef: {name: raysgns-storage} # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
              # The run takes a thread for each CPU of the limit. Its scratch files take 4 bytes a token and 30 a row,
              # and an event log needs room to be sorted.
              resources:
                requests: {cpu: "8", memory: 16Gi, ephemeral-storage: 20Gi}
                limits: {cpu: "8", memory: 16Gi, ephemeral-storage: 20Gi}
