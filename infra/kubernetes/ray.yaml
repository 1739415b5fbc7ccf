# KubeRay makes the token, in the Secret `ray`. Workers exist only while a run needs them.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
spec:
  rayVersion: 2.61.0
  authOptions: { mode: token }
  enableInTreeAutoscaling: true
  autoscalerOptions: { version: v2, idleTimeoutSeconds: 120 }
  headGroupSpec:
    rayStartParams: { num-cpus: "0" }
    template:
      spec:
        securityContext: &pod-security
          runAsNonRoot: true
          seccompProfile: { type: RuntimeDefault }
        containers:
          - &node
            name: ray
            image: ml2p
            envFrom:
              - configMapRef: { name: ml2p }
            env:
              - name: AWS_ACCESS_KEY_ID
                valueFrom: { secretKeyRef: { name: ml2p, key: AWS_ACCESS_KEY_ID, optional: true } }
              - name: AWS_SECRET_ACCESS_KEY
                valueFrom: { secretKeyRef: { name: ml2p, key: AWS_SECRET_ACCESS_KEY, optional: true } }
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: { drop: [ALL] }
            resources:
              limits: { cpu: 2, memory: 8Gi }
  workerGroupSpecs:
    - groupName: cpu
      minReplicas: 0
      maxReplicas: 16
      rayStartParams: {}
      template:
        spec:
          securityContext: *pod-security
          containers:
            - <<: *node
              resources:
                limits: { cpu: 4, memory: 16Gi }
    # For GPUs: raise maxReplicas, and set train.device=cuda in the workspace.
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 0
      rayStartParams: {}
      template:
        spec:
          securityContext: *pod-security
          containers:
            - <<: *node
              image: ml2p-cuda
              resources:
                limits: { cpu: 4, memory: 16Gi, nvidia.com/gpu: 1 }
