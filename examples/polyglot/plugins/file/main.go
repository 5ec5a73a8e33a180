// Command file is an output that appends each record to records.log, in a directory.
package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/types/known/emptypb"

	pipelinev1 "github.com/goplugin/goplugin/examples/gen/pipeline/v1"
	"github.com/goplugin/goplugin/examples/gen/pipeline/v1/pipelinev1plugin"
)

func main() { pipelinev1plugin.ServeOutput(&output{}) }

type output struct{ file *os.File }

func (o *output) Configure(_ context.Context, req *pipelinev1.ConfigureRequest) (*emptypb.Empty, error) {
	var config struct{ Dir string }
	err := json.Unmarshal([]byte(req.GetJson()), &config)
	if err != nil {
		return nil, err
	}
	o.file, err = os.OpenFile(filepath.Join(config.Dir, "records.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return &emptypb.Empty{}, err
}

func (o *output) Write(_ context.Context, record *pipelinev1.Record) (*emptypb.Empty, error) {
	_, err := o.file.WriteString(record.GetText() + "\n")
	return &emptypb.Empty{}, err
}
