// Package deploy runs the image from the manifests in the deploy folder, on a
// node with a real kubelet and containerd. Start it with "make test-deploy".
package deploy
