# A Deployment and a Service for the image of deploy/Dockerfile, timed for tine's defaults.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  # No shorter than the startup probe.
  progressDeadlineSeconds: 1860
  selector:
    matchLabels: { app: app }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: app }
    spec:
      # 5 s of lame duck, 20 s of drain, 4 s of cleanup and 0.5 s until SIGKILL make 29.5 s.
      # The lame duck does the job of a preStop sleep.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: app
          image: app:1
          ports:
            - { name: http, containerPort: 8080 }
            - { name: health, containerPort: 8081 }
          env:
            - { name: TINE_BIND, value: ":8080" }
            # A listener of this name takes the probes even while the server is at max-connections.
            - { name: TINE_PLAIN_BIND, value: "health=:8081" }
            # Without this or a CPU limit, an axum application's worker has a loop for each of the node's
            # CPUs. With tine's own API, set TINE_WORKERS instead, and divide the next value.
            - { name: TINE_LOOPS, value: "2" }
            # A worker that runs out of memory takes the whole pod. So it is replaced before that: it and
            # its successor fit into the limit below.
            - { name: TINE_MAX_MEMORY, value: 240MiB }
          resources:
            # A rollout needs room for one more pod. Raise this only where the nodes have that.
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 512Mi }
          # 30 minutes, since before_release has no deadline. Any other start that hangs ends by itself.
          startupProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 2
            failureThreshold: 900
          # Fails within 4 s, before the lame duck ends.
          readinessProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 2
            failureThreshold: 2
          # 40 s or more: the master first gets to replace a stuck worker, after 30 s.
          livenessProbe:
            httpGet: { path: /livez, port: health }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: run, mountPath: /run/app }
      volumes:
        - name: run
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: app
spec:
  selector: { app: app }
  ports:
    - { name: http, port: 80, targetPort: http }
