package goplugin_test

import (
	"context"
	"log"
	"os/exec"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
)

func ExampleWithCommand() {
	nice := goplugin.WithCommand(func(cmd *exec.Cmd) (err error) {
		cmd.Args = append([]string{"nice", "-n", "10", cmd.Path}, cmd.Args[1:]...)
		cmd.Path, err = exec.LookPath("nice")
		return err
	})
	_, plugin, err := greetv1plugin.LaunchGreeter(context.Background(), "./greeter", nice)
	if err != nil {
		log.Fatal(err)
	}
	defer plugin.Close()
}
