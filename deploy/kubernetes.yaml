# Stateless replicas on one Postgres and one models volume. See docs/operations.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: overflight-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: overflight
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: overflight
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be named OVERFLIGHT_*, like our settings
      terminationGracePeriodSeconds: 130
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: overflight
          image: overflight:0.2.0 # build it from the Dockerfile, and push it to your registry
          envFrom:
            - secretRef:
                name: overflight # OVERFLIGHT_DATABASE_URL and OVERFLIGHT_API_KEYS
          ports:
            - name: http
              containerPort: 8000
          startupProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 2
            failureThreshold: 900 # 30 minutes: the first start after an upgrade may refit models
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 6
          lifecycle:
            preStop:
              sleep: { seconds: 5 } # until the Service has stopped sending requests here
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 8Gi } # two jobs of 3 GiB at most, and the server
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: models, mountPath: /data/models }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: overflight-models
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: overflight
spec:
  selector:
    app.kubernetes.io/name: overflight
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: overflight
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: overflight }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: overflight
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: overflight
