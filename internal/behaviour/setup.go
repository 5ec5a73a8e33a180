package behaviour

import (
	"encoding/base64"
	"os"

	"google.golang.org/protobuf/proto"

	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
)

const setupVariable = "BEHAVIOUR_SETUP"

// SetupEntry returns the entry of a plugin's environment that gives it a setup.
func SetupEntry(setup *pb.Setup) (string, error) {
	data, err := proto.Marshal(setup)
	return setupVariable + "=" + base64.StdEncoding.EncodeToString(data), err
}

// SetupFromEnv returns the setup of this process.
func SetupFromEnv() (*pb.Setup, error) {
	data, err := base64.StdEncoding.DecodeString(os.Getenv(setupVariable))
	if err != nil {
		return nil, err
	}
	setup := new(pb.Setup)
	return setup, proto.Unmarshal(data, setup)
}
