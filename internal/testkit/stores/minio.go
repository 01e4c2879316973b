package stores

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// Bucket is the bucket that every MinIO has.
const Bucket = "kernels"

// MinIO is a MinIO server.
type MinIO struct {
	Server
	Endpoint string
}

// StartMinIO runs a server until the test ends.
func StartMinIO(t testing.TB) *MinIO {
	t.Helper()
	m := NewMinIO(t.TempDir())
	forTest(t, &m.Server)
	return m
}

// NewMinIO describes a server with its files in dir.
func NewMinIO(dir string) *MinIO {
	m := &MinIO{Server: Server{Addr: FreeAddr(), dir: dir, signal: syscall.SIGKILL}}
	m.Endpoint = "http://" + m.Addr
	m.argv = []string{program("minio"), "server", "--quiet", "--address", m.Addr, "--console-address", FreeAddr(), filepath.Join(dir, "data")}
	m.env = []string{
		"MINIO_ROOT_USER=" + User, "MINIO_ROOT_PASSWORD=" + Password,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
		"MINIO_CI_CD=on", // it then takes little memory, and accepts the root file system
	}
	m.ready = func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_, err := m.Client().CreateBucket(ctx, &s3.CreateBucketInput{Bucket: new(Bucket)})
		if _, again := errors.AsType[*types.BucketAlreadyOwnedByYou](err); again {
			return nil
		}
		return err
	}
	return m
}

// Client returns a client of the server, for looking behind a store's back.
func (m *MinIO) Client() *s3.Client {
	return s3.NewFromConfig(*AWSConfig(m.Endpoint), func(o *s3.Options) {
		o.UsePathStyle, o.Retryer = true, aws.NopRetryer{}
	})
}

// AWSConfig returns the settings for a MinIO at endpoint, or for a proxy of it.
func AWSConfig(endpoint string) *aws.Config {
	return &aws.Config{BaseEndpoint: &endpoint, Region: "us-east-1", Credentials: aws.CredentialsProviderFunc(
		func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: User, SecretAccessKey: Password}, nil
		})}
}

// AWSEnv is AWSConfig as variables. Call IsolateAWS first.
func AWSEnv(endpoint string) []string {
	return []string{"AWS_ENDPOINT_URL=" + endpoint, "AWS_ACCESS_KEY_ID=" + User, "AWS_SECRET_ACCESS_KEY=" + Password}
}

// IsolateAWS keeps this process and its children from the user's AWS settings,
// and from looking for credentials at a cloud's metadata service.
func IsolateAWS() {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	_ = os.Setenv("AWS_CONFIG_FILE", os.DevNull)
	_ = os.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
}
