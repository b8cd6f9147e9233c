# An ordinary application on the node `podman`: a server that keeps its data on a claim, and a client.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: davit
provisioner: davit.dev/volumes
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: Service
metadata:
  name: guestbook
spec:
  selector: { app: guestbook }
  ports:
    - { port: 80, targetPort: 8080 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: guestbook
spec:
  selector:
    matchLabels: { app: guestbook }
  template:
    metadata:
      labels: { app: guestbook }
    spec:
      nodeSelector: { kubernetes.io/hostname: podman }
      securityContext: { runAsUser: 1000, fsGroup: 1000 }
      containers:
        - name: server
          image: localhost/busybox:test
          # Adds what is posted to the book, and answers with the whole book.
          command:
            - sh
            - -c
            - |
              mkdir -p /tmp/www/cgi-bin && cd /tmp/www
              cat >cgi-bin/index.cgi <<'END'
              #!/bin/sh
              [ "$REQUEST_METHOD" = POST ] && { head -c "$CONTENT_LENGTH"; echo; } >>/data/book
              printf 'Content-Type: text/plain\r\n\r\n'
              cat /data/book
              END
              chmod +x cgi-bin/index.cgi
              trap exit TERM
              httpd -f -p 8080 & wait
          readinessProbe:
            tcpSocket: { port: 8080 }
            periodSeconds: 1
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: davit
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Mi }
---
apiVersion: v1
kind: Pod
metadata:
  name: client
spec:
  nodeSelector: { kubernetes.io/hostname: podman }
  terminationGracePeriodSeconds: 0
  containers:
    - { name: client, image: localhost/busybox:test }
