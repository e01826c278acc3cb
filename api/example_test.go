package api_test

import (
	"fmt"

	"github.com/rotorca/rotorca/api"
)

func ExampleResult_Volume() {
	res := api.Result{SecretName: "rotorca-runner"} // from Issuer.Ensure

	volume, mount := res.Volume("tls"), res.VolumeMount("tls")
	fmt.Printf("volume %s: Secret %s, mode %#o\n", volume.Name, volume.Secret.SecretName, *volume.Secret.DefaultMode)
	fmt.Printf("mount %s: at %s, read-only %t\n", mount.Name, mount.MountPath, mount.ReadOnly)
	// Output:
	// volume tls: Secret rotorca-runner, mode 0444
	// mount tls: at /var/run/rotorca, read-only true
}

func ExampleReasonOf() {
	err := api.Request{Namespace: "Team A"}.Validate()
	fmt.Println(api.ReasonOf(fmt.Errorf("reconcile: %w", err)))
	// Output: InvalidRequest
}
