# Pods whose server is left alone, each with a release container that brings new images to it. Deploy with
# deploy/roll-image. kubernetes.yaml explains the times and the limits.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: app
spec:
  replicas: 2
  serviceName: app
  podManagementPolicy: Parallel
  # A change of the template then replaces no pod.
  updateStrategy: { type: OnDelete }
  selector:
    matchLabels: { app: app }
  template:
    metadata:
      labels: { app: app }
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: app:1
          command: [in-place, serve]
          ports:
            - { name: http, containerPort: 8080 }
            - { name: health, containerPort: 8081 }
          env:
            - { name: TINE_BIND, value: ":8080" }
            - { name: TINE_PLAIN_BIND, value: "health=:8081" }
            - { name: TINE_LOOPS, value: "2" }
            - { name: TINE_MAX_MEMORY, value: 240MiB }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 512Mi }
          startupProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: { path: /healthz, port: health }
            # The pause of a restart must not fail it.
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /livez, port: health }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 5
          securityContext: &hardened
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts: &shared
            - { name: releases, mountPath: /releases }
            - { name: run, mountPath: /run/app }
        # It has no probe, since one that failed would take the pod out of the Service.
        - name: release
          image: app:1
          command: [in-place, release]
          resources:
            # On a busy node it gets no more than this, and it has to copy and hash each release.
            requests: { cpu: 100m, memory: 16Mi }
          securityContext: *hardened
          volumeMounts: *shared
      volumes:
        - name: releases
          emptyDir: {}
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
